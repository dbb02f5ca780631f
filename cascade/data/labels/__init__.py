"""Store label events, and resolve them into labels."""

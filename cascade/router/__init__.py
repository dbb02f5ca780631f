"""Read, write and evaluate router files."""

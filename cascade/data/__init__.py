"""The pair table, the data splits and the stored labels."""

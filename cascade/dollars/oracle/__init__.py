"""The SQLite database of runs: its schema, its reads and writes, and its aggregates."""

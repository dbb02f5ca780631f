"""Read and write files: JSONL, tables, atomic replacement and locked appends."""

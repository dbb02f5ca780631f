"""Tables as people lay them out in CSV files and workbooks. `table_reader` is the entry point."""

"""Apply router files: load them, and decide which requests and answers they cover."""

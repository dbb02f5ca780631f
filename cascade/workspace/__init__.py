"""A project's resolved paths and options, and the state of its files."""

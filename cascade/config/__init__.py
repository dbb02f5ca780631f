"""Load and validate `inference.toml`."""

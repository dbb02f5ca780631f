"""Join observations into pairs."""

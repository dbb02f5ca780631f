"""Small helpers with no knowledge of cascades."""

"""The stored row formats: observations, pairs and label events."""

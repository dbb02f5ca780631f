"""Collect each tier's answer to each prompt."""

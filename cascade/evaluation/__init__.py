"""Evaluate a fitted router on test rows."""

"""Assign a task to a category, by example tasks or else by keywords."""

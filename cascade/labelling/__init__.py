"""Labelling sessions, their queues, inter-reviewer agreement and review sheets."""

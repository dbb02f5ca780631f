"""Checks that the sample stands for the traffic: recurring prompts, and changes over time."""

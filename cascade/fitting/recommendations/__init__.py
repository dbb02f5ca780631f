"""Recommend what to do next: more labels, more pairs, or another comparison."""

"""Extract the part of an answer that matters, and decide whether two answers are equal."""

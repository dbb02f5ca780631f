"""Fit a router and certify its threshold.

`pipeline` runs the steps in order: `dataset_builder` converts pairs to arrays, `candidates` chooses
thresholds on the calibration set, `fixed_sequence_test` certifies one on the validation set,
`metrics` evaluates it on the test set, and `persistence` writes the router file.
"""

"""Train and choose the signal on the calibration set."""

"""Choose, on the calibration set, the options that enlarge the saving, and replay them."""

"""Select the rows of a fit, and determine the labels that count."""

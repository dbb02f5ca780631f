"""The significance level of every test and interval. This module imports nothing."""

ALPHA = 0.05
CONFIDENCE = 1 - ALPHA

# Standard normal quantiles at 1 - ALPHA and 1 - ALPHA / 2. They are rounded literals because
# stored intervals and candidate thresholds depend on these exact values.
Z_ONE_SIDED = 1.645
Z_TWO_SIDED = 1.959964

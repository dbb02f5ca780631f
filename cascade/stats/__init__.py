"""Statistical tests, intervals and regressions, with no knowledge of cascades."""

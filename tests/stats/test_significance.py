import pytest
from scipy.stats import norm

from cascade.stats.significance import ALPHA, CONFIDENCE, Z_ONE_SIDED, Z_TWO_SIDED


def test_z_scores_match_alpha():
    assert (norm.sf(Z_ONE_SIDED), 2 * norm.sf(Z_TWO_SIDED)) == pytest.approx([ALPHA] * 2, abs=2e-5)


def test_confidence_equals_stored_value():
    assert repr(CONFIDENCE) == "0.95"

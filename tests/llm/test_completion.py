import pytest

from cascade import uncertainty
from cascade.errors import ServerError
from cascade.llm.completion import parse_completion

INVALID_BODIES = [b"", b"<html>", b"[]", b'{"choices": []}', b'{"error": {"message": "busy"}}']


@pytest.mark.parametrize("body", INVALID_BODIES)
def test_parse_completion_raises_retryable_error_for_invalid_body(body):
    with pytest.raises(ServerError) as error_info:
        parse_completion(body)
    assert error_info.value.retryable


@pytest.mark.parametrize("body", INVALID_BODIES)
def test_uncertainty_is_none_for_invalid_body(body):
    assert uncertainty(body) is None

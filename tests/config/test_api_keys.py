import pytest

from cascade import InputError
from cascade.config.api_keys import read_api_key
from cascade.config.models import ServerConfig


def test_read_api_key_strips_whitespace(monkeypatch):
    monkeypatch.setenv("TEST_API_KEY", " secret\n")
    assert read_api_key("TEST_API_KEY", "[serving]") == "secret"


def test_read_api_key_names_blank_variable(monkeypatch):
    monkeypatch.setenv("TEST_API_KEY", " ")
    with pytest.raises(InputError, match=r"\[serving\].*TEST_API_KEY"):
        read_api_key("TEST_API_KEY", "[serving]")


def test_get_api_key_does_not_echo_key_given_as_variable_name():
    with pytest.raises(InputError) as error_info:
        ServerConfig(api_key_env="sk-pasted").get_api_key()
    assert "sk-pasted" not in str(error_info.value)

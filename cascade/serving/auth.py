"""Authorize requests to the proxy: by API key or, if none is set, by a loopback address."""

import os
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from cascade.config.api_keys import read_api_key
from cascade.config.serving import ServingConfig

DEFAULT_API_KEY_VARIABLE = "CASCADE_API_KEY"


def read_proxy_key(config: ServingConfig) -> str | None:
    """Return the key that clients must send, or None if no key is required.

    Raises `InputError` if `api_key_env` names an unset variable. The default variable is optional.
    """
    if config.api_key_env is not None:
        return read_api_key(config.api_key_env, "[serving]")
    return os.environ.get(DEFAULT_API_KEY_VARIABLE, "").strip() or None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def authorize_request(headers: Headers, proxy_key: str | None) -> None:
    """Raise `HTTPException` (401 or 403) unless the request may use the proxy."""
    if proxy_key is not None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not (
            (scheme.lower() == "bearer" and _is_key(token, proxy_key))
            or _is_key(headers.get("x-api-key", ""), proxy_key)
        ):
            raise HTTPException(
                401,
                "The API key is missing or wrong. Send the proxy's key as a bearer token, "
                "or in x-api-key.",
                {"WWW-Authenticate": "Bearer"},
            )
    # A cross-origin request from a web page has an Origin header. After DNS rebinding it may have
    # none, but its Host header is the page's host name.
    elif "origin" in headers or not _is_loopback_host_header(headers.get("host", "")):
        raise HTTPException(
            403,
            "Without an API key, the proxy rejects requests with an Origin header or a Host other "
            f"than localhost. Use 127.0.0.1, or start the proxy with {DEFAULT_API_KEY_VARIABLE} "
            "set and send that key.",
        )


def _is_key(header_value: str, proxy_key: str) -> bool:
    return compare_digest(header_value.strip().encode("latin-1"), proxy_key.encode())


@lru_cache(maxsize=16)  # nearly all requests have the same Host header, and parsing it is slow
def _is_loopback_host_header(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False

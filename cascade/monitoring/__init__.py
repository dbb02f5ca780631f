"""Check a router's guarantee on live traffic."""

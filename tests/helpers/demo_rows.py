"""Synthetic pairs that count as the demo's."""

from helpers.synthetic_data import make_rows


def make_demo_rows():
    """Return `make_rows()` with the request ids and a time of the demo's recording."""
    rows = make_rows(time="2027-01-05T09:30:00.000+00:00")
    return [row | {"request_id": f"callback-{row['id']}"} for row in rows]

"""Live logs in which the gate keeps and samples every request. Their labels are simulated."""

from datetime import UTC, datetime, timedelta

from helpers.synthetic_data import make_observation

LABELLED_LOSS = {"small_correct": 0, "large_correct": 1, "label_source": "human"}
LABELLED_TIE = {"small_correct": 1, "large_correct": 1, "label_source": "human"}


def format_request_time(index):
    return (datetime(2027, 3, 1, tzinfo=UTC) + timedelta(seconds=index)).isoformat()


def make_live_request(index, answer="right", *, prompt=None, sampled=True, **small_fields):
    """Return the rows of one request, to which the large model answers "right"."""
    fields = {"time": format_request_time(index), "sampled": sampled}
    fields["prompt"] = f"live question {index if prompt is None else prompt}"
    request_id = f"live-{index}"
    small_fields = fields | {"escalated": False} | small_fields
    rows = [make_observation(request_id, "local_fast", answer, 0.01, **small_fields)]
    if sampled:
        rows.append(make_observation(request_id, "local_strong", "right", **fields))
    return rows


def make_live_log(indices, answer="right", **options):
    return [row for index in indices for row in make_live_request(index, answer, **options)]


def make_priced_request(
    index, tokens=(100, 10), *, large_tokens=None, sampled=False, **small_fields
):
    """Return the rows of one request with (input, output) `tokens`. By default it is kept."""
    is_escalated = small_fields.get("escalated")
    small, large = make_live_request(index, **small_fields)
    rows = [small | format_token_counts(tokens)]
    if sampled or is_escalated:
        rows.append(
            large | format_token_counts(large_tokens or tokens) | {"shadow": not is_escalated}
        )
    return [row | {"sampled": sampled} for row in rows]


def make_priced_log(indices, tokens=(100, 10), **options):
    return [row for index in indices for row in make_priced_request(index, tokens, **options)]


def make_usage_row(index, tier, tokens, **fields):
    """Return the row of a call that has no answer to pair."""
    row = {"request_id": f"live-{index}", "stage": f"usage:{tier}", "sampled": False}
    return row | {"time": format_request_time(index)} | format_token_counts(tokens) | fields


def format_token_counts(tokens):
    return {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}

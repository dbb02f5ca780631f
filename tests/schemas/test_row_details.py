from helpers.files import write_rows
from helpers.structured_requests import INTENT_FORMAT, ROUTE_TOOL

from cascade.io.record_reader import read_records
from cascade.schemas.pair import Pair
from cascade.schemas.row_details import decode_tokens, get_options_identity


def test_decode_tokens_ignores_user_column_with_same_name(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text('id,tokens\na,about 12\nb,12\nc,"[""x""]"\n')
    assert [decode_tokens(row) for _, row in read_records(path, Pair)] == [None, None, ["x"]]


def test_options_identity_depends_only_on_tools_and_format(tmp_path):
    options = [None, {"stop": "."}, {"tools": [ROUTE_TOOL]}, {"response_format": INTENT_FORMAT}]
    path = write_rows(tmp_path / "pairs.jsonl", [{"request_options": item} for item in options])
    identities = [get_options_identity(row) for _, row in read_records(path, Pair)]
    assert identities[:2] == ["", ""]
    assert len(set(identities)) == 3

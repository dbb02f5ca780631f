from cascade.data.splits import compute_prompt_hash, compute_stable_hash, compute_stable_hashes


def test_compute_prompt_hash_ignores_outer_whitespace_and_id():
    assert compute_prompt_hash(" question\n", "1") == compute_prompt_hash("question", "2")


def test_compute_prompt_hash_uses_id_without_prompt():
    hashes = {compute_prompt_hash(None, "1"), compute_prompt_hash(" ", "2")}
    assert len(hashes | {compute_prompt_hash("1", "3")}) == 3


def test_compute_stable_hashes_equals_scalar_function():
    texts = ["", "a", "định tuyến"]
    assert compute_stable_hashes(texts).tolist() == [compute_stable_hash(text) for text in texts]

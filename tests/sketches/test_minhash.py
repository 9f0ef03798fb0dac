import math
import pickle

import datasketch
import mmh3
import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import monoidal as m
from tests.support.aggregation import add_each, assert_paths_agree, measure_bytes_per_key
from tests.support.commands import run_python


def hash_token(token):
    return mmh3.hash64(token, 9001, signed=False)[0] & 0xFFFFFFFF


@pytest.mark.parametrize(("num_perm", "seed"), [(128, 1), (1, 0), (37, 2**32 - 1)])
@pytest.mark.parametrize("size", [0, 3, 1000])
def test_hash_values_equal_datasketch_with_same_hash_function(num_perm, seed, size):
    tokens = [f"token {n}" for n in range(size)]
    expected = datasketch.MinHash(num_perm, seed, hashfunc=hash_token)
    expected.update_batch([token.encode() for token in tokens])
    minhash = m.MinHash(num_perm=num_perm, seed=seed)
    for actual in (minhash(pl.Series(tokens)), minhash.result(add_each(minhash, tokens))):
        assert actual.hashvalues.tolist() == expected.hashvalues.tolist()


@pytest.mark.parametrize("num_perm", [32, 128])
@pytest.mark.parametrize("shared", [20, 100, 180])
def test_similarity_error_matches_specification(num_perm, shared):
    unions = np.arange(400 * 200).reshape(400, 200)
    unshared_count, minhash = (200 - shared) // 2, m.MinHash(num_perm=num_perm)
    left, right = (
        minhash.bulk(part.tolist())
        for part in (unions[:, unshared_count:], unions[:, :-unshared_count])
    )
    similarity = shared / 200
    errors = np.array([a.jaccard(b) for a, b in zip(left, right, strict=True)]) - similarity
    stated_error = math.sqrt(similarity * (1 - similarity) / num_perm)
    assert abs(errors.mean()) < 0.2 * stated_error
    assert errors.std() == pytest.approx(stated_error, rel=0.15)


def test_results_work_in_an_lsh_index():
    rows = [("a" if token < 100 else "far", token) for token in range(200)]
    index = datasketch.MinHashLSH(threshold=0.7)
    for name, signature in m.aggregate_by_key(rows, m.MinHash()).items():
        index.insert(name, signature)
    assert index.query(m.MinHash()(range(3, 100))) == ["a"]


def test_signature_can_be_updated_copied_pickled_and_serialized():
    minhash = m.MinHash()
    state = add_each(minhash, "ab")
    signature = minhash.result(state)
    for duplicate in (
        minhash.result(state),
        signature.copy(),
        pickle.loads(pickle.dumps(signature)),
    ):
        duplicate.update("c")
        assert duplicate == minhash("abc") != signature == minhash.result(state)
    assert datasketch.LeanMinHash.deserialize(bytes(signature), "<").jaccard(signature) == 1
    assert repr(signature) == "Signature(num_perm=128, seed=1)"


def test_bulk_accepts_lists_iterators_and_columns():
    documents = [["a", "b", None], [], None, [f"t{n}" for n in range(300)], ["b"]] * 120
    expected = [m.MinHash()(document or []) for document in documents]
    for container in (documents, iter(documents), pl.Series(documents)):
        assert m.MinHash().bulk(container) == expected
    assert m.MinHash().bulk(pl.Series(documents)[3:5]) == expected[3:5]
    assert m.MinHash().bulk([[None], set()]) == expected[1:3]
    assert m.MinHash().bulk(pl.Series([[], []])) == expected[1:3]
    assert m.MinHash().signatures([]).shape == (0, 128)
    for texts in (["not tokenized"], pl.Series(["nor this"])):
        with pytest.raises(m.MonoidalError, match="collection of tokens"):
            m.MinHash().bulk(texts)


def test_all_paths_and_splits_give_same_bytes():
    assert_paths_agree(m.MinHash(num_perm=16), np.arange(999) % 300, [0, 1, 15, 16, 17, 40, 500])


@pytest.mark.parametrize("num_perm", [1, 3])
def test_short_signatures_satisfy_laws(num_perm):
    m.laws.check(m.MinHash(num_perm=num_perm), st.integers(0, 9) | st.none(), examples=15)


def test_parameter_mismatch_error_names_both():
    minhash = m.MinHash()
    for other, pattern in [(m.MinHash(seed=2), "seed=1.*seed=2"), (m.MinHash(None, 64), "128.*64")]:
        with pytest.raises(ValueError, match=pattern):
            minhash.merge(minhash.zero(), other.zero())
        with pytest.raises(ValueError, match=pattern):
            minhash("a").merge(other("a"))
    with pytest.raises(ValueError, match="sha1_hash32"):
        minhash("a").jaccard(datasketch.MinHash())


@pytest.mark.parametrize(
    "arguments", [{"num_perm": 0}, {"num_perm": 10**9}, {"seed": -1}, {"seed": 0.5}]
)
def test_invalid_parameters_are_rejected(arguments):
    with pytest.raises(m.MonoidalError, match="must be an integer"):
        m.MinHash(**arguments)


@pytest.mark.parametrize("data", [bytes(508), bytes(516), [0] * 512], ids=["short", "long", "list"])
def test_corrupt_state_is_rejected(data):
    with pytest.raises(m.MonoidalError, match="128 minima"):
        m.MinHash().plan.deserialize(data)


def test_datasketch_is_imported_only_for_a_result():
    script = (
        "import sys, monoidal as m; h = m.MinHash(); h.loads(h.dumps(h.prepare('a')));"
        "sys.exit('datasketch' in sys.modules)"
    )
    run_python("-c", script).assert_success()


def test_state_of_small_group_is_compact():
    assert measure_bytes_per_key(m.MinHash()) < 32

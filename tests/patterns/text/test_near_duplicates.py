from itertools import combinations
from random import Random

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.patterns import NearDuplicates
from monoidal.patterns.text import similarity
from monoidal.patterns.text.similarity import LshBands
from tests.support.pipelines import collect_case
from tests.support.sources import make_batches


def make_documents(original_count, version_count, word_count=40):
    """Return versions of random texts. Each version replaces one word of the previous one."""
    random = Random(11)
    texts = []
    for _ in range(original_count):
        words = [f"w{random.randrange(5_000)}" for _ in range(word_count)]
        for _ in range(version_count):
            texts.append(" ".join(words))
            words[random.randrange(word_count)] = f"w{random.randrange(5_000)}"
    return [{"id": f"d{index}", "text": text} for index, text in enumerate(texts)]


def compare_all_pairs(rows, threshold, shingle_size):
    shingles = {}
    for row in rows:
        words = (row["text"] or "").split()
        for start in range(max(len(words) - shingle_size + 1, bool(words))):
            shingles.setdefault(row["id"], set()).add(tuple(words[start : start + shingle_size]))
    pairs = []
    for left, right in combinations(sorted(shingles), 2):
        jaccard = len(shingles[left] & shingles[right]) / len(shingles[left] | shingles[right])
        if jaccard >= threshold:
            pairs.append((left, right, jaccard))
    return pairs


EDGE_CASES = {"short": "w1", "short too": "w1", "empty": "", "empty too": "", "none": None}
ROWS = [
    *make_documents(20, 6),
    *({"id": name, "text": text} for name, text in EDGE_CASES.items()),
    {"id": "d0", "text": "a second part"},
    {"id": "loop", "text": "w1 w1 w1 w1 w1"},
]


@pytest.mark.parametrize(
    ("workers", "source", "threshold", "shingle_size"),
    [(1, ROWS, 0.8, 3), (3, make_batches(ROWS, 20), 0.3, 2), (1, make_batches(ROWS, 200), 1, 1)],
)
def test_pairs_match_brute_force(workers, source, threshold, shingle_size, monkeypatch):
    monkeypatch.setattr(similarity, "_PAIRS_PER_CHUNK", 7)
    transform = NearDuplicates("id", "text", threshold, shingle=shingle_size, partitions=3)
    output = collect_case(source, transform, workers=workers)
    assert sorted(output.tuples) == compare_all_pairs(ROWS, threshold, shingle_size) != []


def test_recall_at_threshold_is_high():
    rows = [
        {"id": 2 * pair + side, "text": " ".join(f"{pair}x{n}" for n in range(side, 9 + side))}
        for pair in range(3_000)
        for side in (0, 1)
    ]
    transform = NearDuplicates("id", "text", 0.8, shingle=1, partitions=2)
    output = collect_case(make_batches(rows, 6_000), transform)
    assert set(output.tuples) <= {(2 * pair, 2 * pair + 1, 0.8) for pair in range(3_000)}
    assert len(output.tuples) >= 2_990


def test_dissimilar_documents_are_not_sent_to_buckets():
    rows = make_documents(500, 1, word_count=200)
    output = collect_case(make_batches(rows, 500), NearDuplicates("id", "text", partitions=2))
    assert not output.rows
    assert output.elements[0].frame.columns == ["left", "right", "similarity"]
    assert output.counters["rows_shuffled"] == 500 * (2 + LshBands.from_threshold(0.8).band_count)
    assert output.counters["bytes_shuffled"] < 3 * 500 * 200 * 8


@pytest.mark.parametrize("threshold", [0.01, 0.1, 0.5, 0.8, 0.95, 0.9999, 1.0])
def test_lsh_bands_reach_required_recall(threshold):
    bands = LshBands.from_threshold(threshold)
    assert 1 - (1 - threshold**bands.rows_per_band) ** bands.band_count >= 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 80}, "from 0.01 to 1; got 80"),
        ({"threshold": float("nan")}, "from 0.01 to 1"),
        ({"shingle": 0}, "`shingle` must be an integer of at least 1"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(MonoidalError, match=message):
        NearDuplicates("id", "text", **options)


def test_null_id_is_rejected():
    with pytest.raises(MonoidalError, match="column 'id'"):
        collect_case([{"id": None, "text": "a"}], NearDuplicates("id", "text"))

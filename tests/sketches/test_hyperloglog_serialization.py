import contextlib
import struct

import pytest

import monoidal as m
from monoidal.sketches import HyperLogLog
from monoidal.values.hashing import hash_value
from tests.sketches.java_images import SIZES, read_java_image
from tests.support.aggregation import build_state
from tests.support.corruption import corrupt_bytes
from tests.support.second_interpreter import RemoteModule

oracle = RemoteModule("tests.support.datasketches_oracle")

WIDTHS = ["HLL_4", "HLL_6", "HLL_8"]
LIST, SET, DENSE = range(3)


def build_sketch(values, precision=12):
    return build_state(m.ApproxDistinct(precision=precision), values)


def get_images(sketch):
    return sketch.image, sketch.updatable_image


def assert_image_matches_values(image, values, precision=12):
    """DataSketches switches to registers at fewer values, so a dense image is compared by them."""
    actual, expected = HyperLogLog.from_datasketches(image), build_sketch(values, precision)
    if image[7] & 3 == DENSE:
        expected |= HyperLogLog.from_words(precision, bytes(2**precision))
    assert actual == expected


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("sketch_type", ["hll4", "hll6", "hll8"])
def test_java_image_equals_sketch_of_same_items(sketch_type, n):
    assert_image_matches_values(read_java_image(sketch_type, n), range(n))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("precision", "n", "mode"),
    [(12, 0, LIST), (12, 7, LIST), (12, 8, SET), (12, 384, SET), (12, 385, DENSE),
     (12, 30_000, DENSE), (4, 7, LIST), (4, 5000, DENSE), (7, 8, DENSE), (21, 3000, SET)],
)  # fmt: skip
def test_every_width_mode_and_layout_is_read(width, precision, n, mode):
    values = [f"user {number}" for number in range(n)]
    for image in get_images(oracle.build_hll(values, precision, width)):
        assert image[7] & 3 == mode
        assert_image_matches_values(image, values, precision)


@pytest.fixture(scope="module")
def outliers():
    """Return integers whose ranks overflow the four-bit registers of a small sketch."""
    return [n for n in range(400_000) if hash_value(n)[1] >> 48 == 0]


@pytest.mark.parametrize(("precision", "n"), [(4, 30), (8, 300), (8, 3000), (12, 2000)])
def test_four_bit_exceptions_are_read(outliers, precision, n):
    values = [*outliers, *range(n)]
    for image in get_images(oracle.build_hll(values, precision, "HLL_4")):
        assert struct.unpack_from("<I", image, 36)[0] > 0
        assert_image_matches_values(image, values, precision)
        with pytest.raises(m.MonoidalError, match="invalid DataSketches"):
            HyperLogLog.from_datasketches(image[:-1])


@pytest.mark.parametrize("precision", [4, 7, 8, 12, 16])
@pytest.mark.parametrize("n", [0, 1, 3, 7, 8, 24, 25, 384, 385, 1023, 1024, 20_000])
def test_datasketches_loads_and_merges_written_image(precision, n):
    sketch = build_sketch(range(n), precision)
    loaded = oracle.read_hll(sketch.to_datasketches())
    assert (loaded.precision, loaded.is_empty) == (precision, n == 0)
    assert loaded.lower_bound <= n <= loaded.upper_bound
    overlapping = oracle.build_hll(range(n // 2, n + 50), precision)
    union = oracle.merge_hll([sketch.to_datasketches(), overlapping.image], precision)
    assert_image_matches_values(union.image, range(n + 50), precision)
    assert_image_matches_values(bytes(sketch), range(n), precision)


def test_fractions_and_negative_numbers_hash_as_in_datasketches():
    values = [0.5, -2.75, 1e-300, -1, -(2**63), "é"]
    assert_image_matches_values(oracle.build_hll(values).image, values)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("n", [3, 20, 500])
def test_truncated_or_corrupt_image_is_rejected_or_consistent(width, n):
    for image in get_images(oracle.build_hll(range(n), 8, width)):
        original = HyperLogLog.from_datasketches(image)
        for length in range(len(image)):
            # HLL_4 may end in an empty table and HLL_6 in a spare byte: nothing is lost with them.
            with contextlib.suppress(m.MonoidalError):
                assert HyperLogLog.from_datasketches(image[:length]) == original
                assert width != "HLL_8" and not any(image[length:])
        for corrupt_image in corrupt_bytes(image, 150):
            with contextlib.suppress(m.MonoidalError):
                assert HyperLogLog.from_datasketches(corrupt_image).estimate() >= 0


@pytest.mark.parametrize("width", WIDTHS)
def test_changed_register_or_precision_is_rejected(width):
    image = oracle.build_hll(range(500), 8, width).image
    for index in (3, 60):
        corrupt_image = bytearray(image)
        corrupt_image[index] = 7 if index == 3 else corrupt_image[index] ^ 1
        with pytest.raises(m.MonoidalError, match="invalid DataSketches"):
            HyperLogLog.from_datasketches(corrupt_image)


def test_invalid_sizes_and_other_families_are_rejected():
    image = oracle.build_hll(range(100)).image
    theta = oracle.build_theta([]).image
    for invalid in (image[:8] + b"\xff" * 4 + image[12:], image[:3] + b"\x28" + image[4:], theta):
        with pytest.raises(m.MonoidalError, match="invalid DataSketches HLL"):
            HyperLogLog.from_datasketches(invalid)

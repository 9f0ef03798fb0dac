"""The kernels for numbers and times agree with the patterns that define them."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_series_equal

from monoidal.formats.inference.types import dates, type_candidates, value_kernels
from monoidal.formats.inference.types.value_parsers import DATE_PARSERS


def damage_text(rng, text):
    """Change one character of a third of the texts."""
    if rng.random() < 2 / 3:
        return text
    offset = rng.randrange(len(text) + 1)
    return text[:offset] + rng.choice(["", *"01369-+.: TZe"]) + text[offset + rng.randrange(2) :]


def test_number_classes_match_patterns(monkeypatch):
    rng = random.Random(0)

    def make_number():
        integer = rng.choice([0, rng.randrange(10 ** rng.randrange(1, 18))])
        digits = rng.choices("0123456789", k=rng.choice([*range(20), 99, 100]))
        fraction = "0" * rng.choice([0, 0, 0, 19, 20, 21]) + "".join(digits)
        return f"{rng.choice(['', '-'])}{integer}.{fraction}".removesuffix(".")

    text = pl.Series([damage_text(rng, make_number()) for _ in range(20_000)])[3:]
    actual = type_candidates._classify_numbers(text)
    monkeypatch.setattr(value_kernels, "MIN_KERNEL_VALUES", len(text) + 1)
    assert_series_equal(actual, type_candidates._classify_numbers(text))
    assert actual.n_unique() == 5


@pytest.mark.parametrize("name", ["date", "datetime", "instant", "fine datetime", "fine instant"])
def test_iso_times_match_patterns(name, monkeypatch):
    rng = random.Random(name)

    def make_time():
        time = datetime(1650, 1, 1) + timedelta(days=rng.uniform(0, 230_000))
        text = time.isoformat(rng.choice("T "), "seconds")
        fraction = f".{rng.randrange(10**10):010}"[: rng.choice([0, 0, 2, 4, 7, 8, 10, 11])]
        zone = rng.choice(["", "", "Z", "+05:30", "-23:59", "+0100"])
        return rng.choice([text[:10], text + fraction + zone])

    text = pl.Series([None, *(damage_text(rng, make_time()) for _ in range(10_000))])
    parser = DATE_PARSERS[name]
    assert dates.parse_iso_times(text, parser.dtype).count() > 500
    actual = parser.parse(text)
    monkeypatch.setattr(value_kernels, "MIN_KERNEL_VALUES", len(text) + 1)
    assert_series_equal(actual, parser.parse(text), check_names=False)


def test_iso_instants_match_python():
    texts = ["2024-02-29T23:59:59.5Z", "1969-12-31 00:00:00.000001-08:00"]
    values = dates.parse_iso_times(pl.Series(texts), pl.Datetime("us", "UTC"))
    assert values.to_list() == [datetime.fromisoformat(text).astimezone(UTC) for text in texts]

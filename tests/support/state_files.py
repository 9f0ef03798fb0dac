"""Input rows for every registered aggregator, and access to the header of a state file."""

import io
import json
import random
from datetime import datetime, timedelta
from decimal import Decimal

import polars as pl
import pyarrow.parquet as pq

import monoidal as m
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.formats.state_files.state_file import HEADER_KEY, write_state_file

NUMBER_GENERATORS = {
    "floats": lambda rng: rng.choice([-1, 1, 1]) * rng.random() * 10.0 ** rng.randint(-3, 6),
    "integers": lambda rng: rng.randint(-50, 10 ** rng.randint(1, 12)),
    "decimals": lambda rng: Decimal(rng.randint(-(10**6), 10**6)).scaleb(-2),
}


def make_example_record():
    """Return a `Record` of the example of every registered aggregator."""
    return m.Record(**{name: parse_spec(REGISTRY[name].example) for name in sorted(REGISTRY)})


def make_example_table(row_count, number_type="floats", string_count=40):
    """The key "big" is much more frequent than the others, and "blank" has only null values."""
    rng = random.Random(row_count)
    generate_number = NUMBER_GENERATORS[number_type]

    def make_row(index):
        key = rng.choice([*["big"] * 20, "small", None, "blank"])
        values = {
            "x": generate_number(rng),
            "y": generate_number(rng),
            "s": f"é{rng.randrange(string_count)}",
            "b": rng.random() < 0.9,
        }
        for name in values:
            if key == "blank" or rng.random() < 0.1:
                values[name] = None
        values["t"] = datetime(2024, 1, 1) + timedelta(minutes=index * 7919 % 100_000)
        values["v"] = None if key == "blank" else [values["x"], values["y"]]
        return {"day": rng.randint(1, 3), "k": key, "j": rng.randint(0, 1), **values, "i": index}

    return pl.DataFrame(list(map(make_row, range(row_count))), infer_schema_length=None)


def read_header(path):
    return json.loads(pq.read_metadata(path).metadata[HEADER_KEY])


def replace_header(path, header):
    """Rewrite the state file at `path` with `header` and valid checksums."""
    frame = pl.read_parquet(path)
    file = io.BytesIO()
    write_state_file(file, frame.schema, [frame], header)
    path.write_bytes(file.getvalue())

"""Corrupt input raises only `MonoidalError`. Set `FUZZ_SCALE=100` for a long run."""

import io
import os
import random
from contextlib import suppress

import polars as pl
import pytest

from monoidal import MonoidalError
from monoidal.catalog.registry import REGISTRY
from monoidal.formats.state_files.state_file import StateFile
from monoidal.monoids.envelope import wrap_decode_errors
from monoidal.monoids.persistence.manifest import merge_manifests
from monoidal.monoids.persistence.state_headers import StateColumnCodec, build_header, parse_header
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.values.columns.grouping import Groups
from monoidal.values.encoding import decode, encode
from tests.states.add_fixtures import FIXTURE_DIRECTORY

SCALE = int(os.environ.get("FUZZ_SCALE", 1))
FILES = sorted(
    path
    for path in FIXTURE_DIRECTORY.rglob("[!_]*")
    if path.is_file() and path.suffix in (".state", ".parquet")
)
REPLACEMENTS = [None, True, -1, 0, 1, 2**31, 2**63, 10**40, 0.5, float("nan"), "", "x", [], [0], {}]

for_each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem[:20])


def corrupt_bytes(data, rng):
    """Truncate `data`, or insert, delete or overwrite bytes."""
    offset = rng.randrange(len(data) + 1) if rng.random() < 0.5 else rng.randrange(16)
    head = data[:offset]
    variants = [
        head,
        head + rng.randbytes(rng.choice([1, 4, 8])) + data[offset:],
        head + data[offset + rng.choice([1, 4, 8]) :],
        *(head + bytes([byte]) + data[offset + 1 :] for byte in (0, 127, 255, rng.randrange(256))),
    ]
    return rng.choice(variants)


def corrupt_value(value, rng):
    """Replace, duplicate or remove one element at any depth."""
    if isinstance(value, bytes) and rng.random() < 0.9:
        return corrupt_bytes(value, rng)
    if not value or not isinstance(value, list | tuple | dict) or rng.random() < 0.1:
        return rng.choice(REPLACEMENTS)
    elements = list(value.items() if isinstance(value, dict) else value)
    index = rng.randrange(len(elements))
    element = elements[index]
    if rng.random() < 0.15:
        elements[index : index + 1] = [element] * rng.choice([0, 2])
    elif isinstance(value, dict):
        elements[index] = element[0], corrupt_value(element[1], rng)
    else:
        elements[index] = corrupt_value(element, rng)
    return type(value)(elements)


def corrupt_cell(cell, rng):
    with suppress(MonoidalError):
        if rng.random() < 0.6:
            return encode(corrupt_value(decode(cell), rng))
    return corrupt_bytes(cell, rng)


def read_fixture(path):
    """Return the header and the only frame of a state file."""
    file = StateFile(io.BytesIO(path.read_bytes()))
    (frame,) = file.read_frames()
    return file.header, frame


@for_each_file
def test_corrupt_file_is_always_rejected(path):
    rng = random.Random(path.stem)
    original = path.read_bytes()
    for _ in range(20 * SCALE):
        flipped = bytearray(original)
        flipped[-rng.randint(1, min(len(original), 4000))] ^= 1 << rng.randrange(8)
        data = rng.choice([corrupt_bytes(original, rng), bytes(flipped)])
        if data != original:
            with pytest.raises(MonoidalError):
                list(StateFile(io.BytesIO(data)).read_frames())


@for_each_file
def test_corrupt_header_raises_only_monoidal_error(path):
    rng = random.Random(path.stem)
    valid_header, frame = read_fixture(path)
    for _ in range(5 * SCALE):
        header = corrupt_value(valid_header, rng)
        with suppress(MonoidalError):
            with wrap_decode_errors():
                manifest = parse_header(header, "input", None, REGISTRY)
                codec = StateColumnCodec(manifest, header)
            build_header(merge_manifests([manifest], None), "output", REGISTRY)
            codec.decode_frame(frame)


@for_each_file
def test_corrupt_cell_raises_only_monoidal_error(path):
    rng = random.Random(path.stem)
    header, frame = read_fixture(path)
    manifest = parse_header(header, "input", None, REGISTRY)
    aggregator = manifest.aggregator
    plan = aggregator.plan
    _, columns = manifest.split_columns(StateColumnCodec(manifest, header).decode_frame(frame))
    valid_states = columns[: len(plan.accumulators)]
    for index, bound in enumerate(plan.accumulators):
        valid_cells = encode_states(bound, valid_states[index])
        if valid_cells.dtype != pl.Binary:
            continue
        for _ in range(5 * SCALE):
            cells = valid_cells.to_list()
            row = rng.randrange(len(cells))
            cells[row] = corrupt_cell(cells[row], rng)
            states = list(valid_states)
            with suppress(MonoidalError):
                states[index] = decode_states(bound, pl.Series(cells, dtype=pl.Binary))
                aggregator.compute_result_columns(states)
                one_group = Groups.create_single(2 * len(cells))
                merged = plan.merge_groups([states, valid_states], one_group)
                aggregator.compute_result_columns(merged)
                encode_states(bound, merged[index])

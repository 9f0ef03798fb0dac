"""Sample sort: bounds from a sample, frames cut at them, and sorting more than memory holds."""

import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal._internal.object_size import estimate_frame_size
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame
from monoidal.values.columns.grouping import PartitionedFrames, partition_frame
from monoidal.values.columns.sorting.frame_sort import places_among
from monoidal.values.ordering import RowOrder

_SAMPLE_ROWS = 1 << 14


@dataclass(frozen=True)
class RowSample:
    """Every row draws a random ticket, and the `size` lowest are kept: so samples merge.

    Unlike the aggregator of this name, it keeps repeats, and reads only the rows that it keeps.
    """

    size: int
    #: Packed, since a few strings would keep all of their frame's strings alive.
    rows: bytes = field(default_factory=lambda: serialize_frame(pl.DataFrame()))
    tickets: Array = field(default_factory=lambda: np.empty(0))

    def add(self, frame: pl.DataFrame) -> RowSample:
        random = np.random.default_rng([zlib.crc32(self.tickets.tobytes()), frame.height])
        size = min(self.size, frame.height)
        # The lowest of n exponential tickets, without drawing the rest.
        tickets = np.cumsum(random.exponential(size=size) / (frame.height - np.arange(size)))
        return self._with(frame[random.choice(frame.height, size, replace=False)], tickets)

    def merge(self, other: RowSample) -> RowSample:
        return self._with(deserialize_frame(other.rows), other.tickets)

    def _with(self, rows: pl.DataFrame, tickets: Array) -> RowSample:
        tickets = np.concatenate([self.tickets, tickets])
        lowest = np.argsort(tickets, kind="stable")[: self.size]
        return RowSample(
            self.size,
            serialize_frame(concat_frames([deserialize_frame(self.rows), rows])[lowest]),
            tickets[lowest],
        )

    def compute_bounds(self, order: RowOrder, ranges: int) -> RangeBounds:
        """What parts the sample into so many ranges of equal size."""
        if not len(self.tickets):
            return RangeBounds(order, self.rows, self.tickets)
        rows = order.sort(deserialize_frame(self.rows))
        places = np.arange(1, ranges) * rows.height // ranges
        first, stop = places_among(rows, rows[places], *order.get_sort_columns(rows))
        equal_before = np.searchsorted(first, first)
        return RangeBounds(
            order, serialize_frame(rows[places]), equal_before + (places - first) / (stop - first)
        )


@dataclass(frozen=True)
class RangeBounds:
    """They are whole rows, so a common key spans ranges; even identical rows are dealt out."""

    order: RowOrder
    rows: bytes
    #: For each bound, how many lesser ones there are, plus the share of its equals that precede it.
    lots: Array

    def cut(self, frame: pl.DataFrame) -> PartitionedFrames:
        if not frame.height:
            return [(0, frame)]
        bounds = deserialize_frame(self.rows)
        if frame.columns != bounds.columns:
            frame = concat_frames([bounds.clear(), frame])
        ranges, last = places_among(bounds, frame, *self.order.get_sort_columns(bounds))
        tied = np.flatnonzero(last > ranges)
        lots = ranges[tied] + np.random.default_rng(len(tied)).uniform(0, 0.999, len(tied))
        ranges[tied] = np.searchsorted(self.lots, lots, "right")
        return partition_frame(frame, ranges, bounds.height + 1)


def coalesce_frames(
    frames: Iterable[pl.DataFrame], max_bytes: int
) -> Iterator[tuple[pl.DataFrame, bool]]:
    """The frames stacked into loads of about `max_bytes`, each with whether it is the last."""
    held: list[pl.DataFrame] = []
    size = 0
    for frame in frames:
        if size >= max_bytes and frame.height:
            yield concat_frames(held, contiguous=False), False
            held, size = [], 0
        held.append(frame)
        size += estimate_frame_size(frame)
    if held:
        yield concat_frames(held, contiguous=False), True


def sort_on_disk(
    frames: Iterable[pl.DataFrame], order: RowOrder, max_bytes: int
) -> Iterator[pl.DataFrame]:
    """`sort_by_ranges` for frames that can be read only once."""
    with tempfile.TemporaryFile() as file:
        places = [_put(file, frame) for frame in frames]
        yield from sort_by_ranges(lambda: _stored(file, places), order, max_bytes)


def sort_by_ranges(
    read: Callable[[], Iterable[pl.DataFrame]],
    order: RowOrder,
    max_bytes: int,
    folder: str | None = None,
) -> Iterator[pl.DataFrame]:
    """Sorts through a temporary file in `folder`, into frames of about half of `max_bytes`."""
    size, sample = 0, RowSample(_SAMPLE_ROWS)
    for frame in read():
        size, sample = size + estimate_frame_size(frame), sample.add(frame)
    bounds = sample.compute_bounds(order, min(2 * size // max_bytes + 1, len(sample.tickets)))
    with tempfile.TemporaryFile(dir=folder) as file:
        places = defaultdict(list)
        for frame in read():
            for part, rows in bounds.cut(frame):
                places[part].append(_put(file, rows))
        for part in sorted(places):
            yield order.sort(concat_frames(_stored(file, places[part])))


def _put(file: IO[bytes], frame: pl.DataFrame) -> tuple[int, int]:
    return file.tell(), file.write(serialize_frame(frame))


def _stored(file: IO[bytes], places: Iterable[tuple[int, int]]) -> Iterator[pl.DataFrame]:
    for start, length in places:
        file.seek(start)
        yield deserialize_frame(file.read(length))

"""Estimates of the memory size of Python objects and frames, from samples."""

import sys
from collections.abc import Collection, Iterator
from itertools import islice

import polars as pl

_ATOMIC_TYPES = (int, float, str, bytes, bytearray, type(None), type)
#: Polars' estimate counts the bytes of a string, but not its view.
_STRING_VIEW_BYTES = 16


def estimate_object_size(value: object, sample_size: int = 128) -> int:
    """Return the deep size of `value` in bytes, from a sample of each container's elements."""
    size = sys.getsizeof(value)
    if isinstance(value, _ATOMIC_TYPES) or not sample_size:
        return size
    if isinstance(value, dict):
        size += _estimate_elements_size(value.keys(), sample_size)
        return size + _estimate_elements_size(value.values(), sample_size)
    if isinstance(value, list | tuple | set | frozenset):
        return size + _estimate_elements_size(value, sample_size)
    names = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    names += getattr(value, "__dict__", ())
    attributes = (getattr(value, name, None) for name in names)
    return size + sum(estimate_object_size(attribute, sample_size // 2) for attribute in attributes)


def _estimate_elements_size(elements: Collection[object], sample_size: int) -> int:
    # Measure all leading elements: the most frequent keys, with the largest states, arrive early.
    nested_sample_size = sample_size // 2 if len(elements) <= 8 else sample_size // 8
    head = islice(elements, sample_size)
    head_bytes = sum(estimate_object_size(element, nested_sample_size) for element in head)
    if len(elements) <= sample_size:
        return head_bytes
    tail_sample = islice(elements, sample_size, None, len(elements) // sample_size)
    tail_sizes = [estimate_object_size(element, nested_sample_size) for element in tail_sample]
    return head_bytes + sum(tail_sizes) * (len(elements) - sample_size) // len(tail_sizes)


def estimate_frame_size(frame: pl.DataFrame) -> int:
    size = int(frame.estimated_size())
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if dtype == pl.Object and frame.height:
            sample = frame[name].gather_every(frame.height // 256 + 1).to_list()
            size += estimate_object_size(sample) * frame.height // len(sample)
        elif dtype in (pl.String, pl.Binary):
            size += _STRING_VIEW_BYTES * frame.height
        elif dtype.is_nested():
            size += _STRING_VIEW_BYTES * _count_nested_strings(frame[name])
    return size


def slice_frame(frame: pl.DataFrame, max_bytes: int) -> Iterator[pl.DataFrame]:
    """Yield slices of equal height and at most about `max_bytes`; none if `frame` is empty."""
    slice_count = estimate_frame_size(frame) // max_bytes + 1
    return frame.iter_slices(frame.height // slice_count + 1)


def _count_nested_strings(column: pl.Series) -> int:
    if not _has_strings(column.dtype):
        return 0
    if column.dtype == pl.Struct:
        return sum(map(_count_nested_strings, column.struct.unnest()))
    if column.dtype == pl.List:
        return _count_nested_strings(column.explode(empty_as_null=False, keep_nulls=False))
    return len(column)


def _has_strings(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_strings(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List):
        return _has_strings(dtype.inner)
    return dtype in (pl.String, pl.Binary)

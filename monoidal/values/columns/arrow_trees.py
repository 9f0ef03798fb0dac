"""The leaves of nested Arrow types and arrays, in depth-first order: Parquet's column order."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

type ArrowArray = Any
type ArrowType = Any


def get_storage_type(arrow_type: ArrowType) -> ArrowType:
    is_extension = isinstance(arrow_type, pa.BaseExtensionType)
    return arrow_type.storage_type if is_extension else arrow_type


def _has_children(arrow_type: ArrowType) -> bool:
    return pa.types.is_nested(arrow_type) and not (
        pa.types.is_union(arrow_type) or pa.types.is_run_end_encoded(arrow_type)
    )


def iter_leaf_types(arrow_type: ArrowType) -> Iterator[ArrowType]:
    """Yield the types of the leaf arrays.

    >>> [str(leaf) for leaf in iter_leaf_types(pa.map_(pa.string(), pa.list_(pa.int8())))]
    ['string', 'int8']
    """
    storage_type = get_storage_type(arrow_type)
    if not _has_children(storage_type):
        yield arrow_type
        return
    for index in range(storage_type.num_fields):
        yield from iter_leaf_types(storage_type.field(index).type)


def map_leaves(array: ArrowArray, convert: Callable[[ArrowArray], ArrowArray]) -> ArrowArray:
    """Replace each leaf of `array` with `convert(leaf)`, which must keep the leaf's length.

    Field metadata and the extension types of nested arrays are dropped. List views become lists.
    """
    array_type = get_storage_type(array.type)
    if not _has_children(array_type):
        return convert(array)
    if isinstance(array.type, pa.BaseExtensionType):
        array = array.storage
    if pa.types.is_struct(array_type):
        if not array_type.num_fields:
            return array
        children = [map_leaves(array.field(i), convert) for i in range(array_type.num_fields)]
        mask = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(children, array_type.names, mask=mask)
    if pa.types.is_list_view(array_type) or pa.types.is_large_list_view(array_type):
        return map_leaves(_list_view_to_list(array), convert)

    child = map_leaves(array.values, convert)
    if pa.types.is_map(array_type):
        new_type = pa.map_(child.type.field(0).type, child.type.field(1).type)
        child = pa.StructArray.from_arrays(child.flatten(), fields=list(new_type.field(0).type))
    elif pa.types.is_fixed_size_list(array_type):
        new_type = pa.list_(child.type, array_type.list_size)
    elif pa.types.is_large_list(array_type):
        new_type = pa.large_list(child.type)
    else:
        new_type = pa.list_(child.type)
    buffers = array.buffers()[: new_type.num_buffers]
    return pa.Array.from_buffers(
        new_type, len(array), buffers, offset=array.offset, children=[child]
    )


def _list_view_to_list(array: ArrowArray) -> ArrowArray:
    lengths = array.value_lengths().fill_null(0).to_numpy()
    offsets = pa.array([0, *lengths.cumsum()], pa.int64())
    return pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())

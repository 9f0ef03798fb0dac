"""Comparing the input with the cache: which files to scan, and which states to compute."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from monoidal.formats.readers.splits import Split, plan_splits
from monoidal.pipelines.incremental.cache_directory import INDEX_NAME, CacheDirectory
from monoidal.pipelines.incremental.fingerprints import compute_digest
from monoidal.pipelines.incremental.input_groups import (
    ContentCheck,
    InputFile,
    group_files,
    identify_files,
    validate_unchanged,
)
from monoidal.pipelines.incremental.merge_tree import (
    Node,
    build_roots,
    get_node_name,
    iter_names,
    take_missing_leaves,
)
from monoidal.pipelines.incremental.query import Query
from monoidal.pipelines.incremental.type_resolution import (
    GroupScan,
    IncrementalReader,
    Resolution,
    create_incremental_reader,
)
from monoidal.pipelines.job_context import BoundRead
from monoidal.values.inferences import Inferences

#: A large file has several leaves, which workers compute in parallel.
_MAX_SPLITS_PER_LEAF = 4


@dataclass(frozen=True)
class IncrementalJob:
    read: BoundRead
    query: Query
    cache: CacheDirectory
    #: The approximate limit on the states of one node.
    max_bytes: int

    @cached_property
    def reader(self) -> IncrementalReader[Any]:
        return create_incremental_reader(self.read.reader)


class LeafInput(NamedTuple):
    files: list[InputFile]
    tasks: list[tuple[Split, Any]]
    #: The number of `files`, or 0 if an earlier leaf has counted them.
    file_count: int


type StateNode = Node[LeafInput]


class _IndexedGroup(NamedTuple):
    is_split: bool
    summary: bytes


class _Index(NamedTuple):
    """What a run learned about the files. It names no states, so it is valid without any."""

    checks: dict[str, ContentCheck]
    groups: dict[str, _IndexedGroup]


class Group(NamedTuple):
    #: Identifies the files and the options of the reader.
    key: str
    files: list[InputFile]
    partition: str
    scan: GroupScan


class Inventory(NamedTuple):
    """The current input."""

    groups: list[Group]
    checks: dict[str, ContentCheck]
    stored_index: bytes | None

    def list_unscanned_files(self) -> list[InputFile]:
        return [file for group in self.groups if group.scan.summary is None for file in group.files]

    def list_unscanned_splits(self) -> list[Split]:
        scans = (group.scan for group in self.groups if group.scan.summary is None)
        return [split for scan in scans for split in scan.splits]


class Plan(NamedTuple):
    #: Together they cover each input row once.
    roots: list[StateNode]
    missing_leaves: list[StateNode]
    #: The entries to remove after the run. Those that another run adds meanwhile are not included.
    obsolete_names: list[str]
    inferences: Inferences


def create_inventory(job: IncrementalJob) -> Inventory:
    stored_index = job.cache.read(INDEX_NAME)
    index = msgspec.msgpack.decode(stored_index, type=_Index) if stored_index else _Index({}, {})
    files, checks = identify_files(job.read.files, job.reader.options, index.checks)
    reader_fingerprint = job.reader.compute_fingerprint(), job.read.split_bytes
    groups = []
    for members, partition in group_files(files, job.read):
        key = compute_digest(reader_fingerprint, [file.id for file in members])
        scan = _create_scan(job.read, members, index.groups.get(key))
        groups.append(Group(key, members, partition, scan))
    return Inventory(groups, checks, stored_index)


def _create_scan(
    read: BoundRead, members: list[InputFile], indexed: _IndexedGroup | None
) -> GroupScan:
    files = (member.file for member in members)
    if indexed is None:
        return GroupScan(plan_splits(files, read.split_bytes, read.reader.is_splittable), None)
    splits = plan_splits(files, read.split_bytes, lambda _: indexed.is_split)
    return GroupScan(splits, indexed.summary)


def create_plan(job: IncrementalJob, inventory: Inventory, scans: Iterable[Any]) -> Plan:
    """Update the index, and build the tree. `scans` are those of `list_unscanned_splits`."""
    remaining_scans = iter(scans)
    group_scans = [group.scan for group in inventory.groups]
    for scan in group_scans:
        if scan.summary is None:
            scan.scans = list(itertools.islice(remaining_scans, len(scan.splits)))
    resolution = job.reader.resolve_types(group_scans)
    _update_index(job, inventory, resolution)
    roots = build_roots(list(_iter_leaves(job, inventory, resolution)))
    cached_names = job.cache.list_removable()
    # A path that is given twice has two leaves of one name.
    missing_leaves = {leaf.name: leaf for leaf in take_missing_leaves(roots, cached_names)}
    obsolete_names = sorted(cached_names.difference(iter_names(roots)))
    return Plan(roots, list(missing_leaves.values()), obsolete_names, resolution.inferences)


def _update_index(job: IncrementalJob, inventory: Inventory, resolution: Resolution) -> None:
    groups = {}
    scanned_files = []
    for group, summary in zip(inventory.groups, resolution.summaries, strict=True):
        groups[group.key] = _IndexedGroup(len(group.scan.splits) > 1, summary)
        if summary != group.scan.summary:
            scanned_files += group.files
    validate_unchanged(scanned_files, job.reader.options)
    index = msgspec.msgpack.encode(_Index(inventory.checks, groups))
    if index != inventory.stored_index:
        job.cache.write(INDEX_NAME, index)


def _iter_leaves(
    job: IncrementalJob, inventory: Inventory, resolution: Resolution
) -> Iterator[StateNode]:
    shared = compute_digest(job.cache.code_version, job.query.fingerprint, resolution.fingerprint)
    for group, tasks in zip(inventory.groups, resolution.tasks, strict=True):
        for start in range(0, len(tasks), _MAX_SPLITS_PER_LEAF):
            name = get_node_name(shared, group.key, group.partition, start)
            file_count = 0 if start else len(group.files)
            leaf_tasks = tasks[start : start + _MAX_SPLITS_PER_LEAF]
            last_path = f"{group.files[-1].absolute_path}:{start}"
            yield Node(name, last_path, file_count, LeafInput(group.files, leaf_tasks, file_count))

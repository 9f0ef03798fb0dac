"""Which saves may be merged or subtracted: every row must be counted exactly once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.monoids.persistence.saves import Input, InputFile, Save
from monoidal.storage.content_identity import CHECKSUM_LENGTH
from monoidal.values.expressions.constraints import are_disjoint

#: Saves, each with the state that it was read from.
type SaveOrigins = Mapping[Save, str]

_ASSUME_DISJOINT = f"if no row is in both, set {format_argument('assume_disjoint', True)}"


class _SavedInput(NamedTuple):
    """An input of the first table of `save`."""

    source: Input
    save: Save
    origin: str


def merge_saves(
    added: Sequence[SaveOrigins], subtracted: Sequence[SaveOrigins], assume_disjoint: bool
) -> dict[Save, str]:
    """Return the saves of the states `added`, without those of the states `subtracted`.

    Raise an error if a row would be counted twice, or is subtracted but not included. The saves
    within one state were validated when it was merged, and are not compared again.
    """
    remaining = [dict(saves) for saves in added]
    _remove_saves(remaining, subtracted)
    _validate_ids(remaining, assume_disjoint)
    if len(remaining) > 1 and not assume_disjoint:
        _validate_files(remaining)
    return {save: origin for saves in remaining for save, origin in saves.items()}


def _remove_saves(states: list[dict[Save, str]], subtracted: Sequence[SaveOrigins]) -> None:
    included_by_id = defaultdict(list)
    for saves in states:
        for save in saves:
            included_by_id[save.id].append((save, saves))
    for saves_to_remove in subtracted:
        for save, origin in saves_to_remove.items():
            candidates = included_by_id[save.id]
            index = _find_equal_save(save, origin, [included for included, _ in candidates])
            included, saves = candidates.pop(index)
            del saves[included]


def _find_equal_save(save: Save, origin: str, candidates: Sequence[Save]) -> int:
    """Return the index of the candidate with exactly the states of `save`, or raise an error."""
    cause = "the other states do not include them"
    for index, candidate in enumerate(candidates):
        if candidate.fingerprint != save.fingerprint:
            cause = "they were merged from another version of the files, or with other options"
        elif candidate.queries != save.queries:
            cause = "they were merged with another `where` or other computed keys"
        elif candidate.is_uncounted or save.is_uncounted:
            cause = "they were merged in format version 1, with no count of each key's rows"
        else:
            return index
    raise MonoidalError(f"{origin}: cannot subtract {save.describe()}: {cause}")


def _validate_ids(states: Sequence[SaveOrigins], assume_disjoint: bool) -> None:
    earlier_by_id: dict[str, list[tuple[Save, str]]] = defaultdict(list)
    for saves in states:
        for save, origin in saves.items():
            for earlier, earlier_origin in earlier_by_id[save.id]:
                has_other_query = earlier.queries != save.queries
                if has_other_query and (assume_disjoint or _have_disjoint_keys(earlier, save)):
                    continue
                is_repeated = earlier_origin == origin
                duplicate = "it is given twice" if is_repeated else f"so does {earlier_origin}"
                remedy = f"; {_ASSUME_DISJOINT}" if has_other_query else ""
                raise MonoidalError(
                    f"{origin}: it holds {save.describe()}, and {duplicate};"
                    f" merging would count them twice{remedy}"
                )
        for save, origin in saves.items():
            earlier_by_id[save.id].append((save, origin))


def _have_disjoint_keys(left: Save, right: Save) -> bool:
    """Return whether the same states were split by filters, before any key was computed apart."""
    if left.id != right.id or left.fingerprint != right.fingerprint:
        return False
    for left_query, right_query in zip(left.queries, right.queries, strict=False):
        if left_query != right_query:
            return are_disjoint(left_query.constraint, right_query.constraint)
    return False


def _validate_files(states: Sequence[SaveOrigins]) -> None:
    inputs_by_state = [
        [
            _SavedInput(source, save, origin)
            for save, origin in saves.items()
            for table in save.tables[:1]
            for source in table
        ]
        for saves in states
    ]
    state_counts: Counter[str] = Counter()
    for inputs in inputs_by_state:
        state_counts.update(set().union(*(_get_names_and_digests(item.source) for item in inputs)))

    def list_common_files(source: Input) -> list[InputFile]:
        """A total may have years of files, of which few have a name or digest of another state."""
        return [
            file
            for file in source.files
            if state_counts[file.digest] > 1 or state_counts[file.name] > 1
        ]

    earlier_inputs: list[_SavedInput] = []
    # Each value is a bit set of indices into `earlier_inputs`.
    by_token: dict[Hashable, int] = defaultdict(int)
    by_prefix_token: dict[Hashable, int] = defaultdict(int)
    for inputs in inputs_by_state:
        candidates = [(item, list_common_files(item.source)) for item in inputs]
        for current, files in candidates:
            matches = [by_token.get(token, 0) for token in _iter_prefix_tokens(files)]
            matches += [by_prefix_token.get(token, 0) for token in _iter_tokens(files)]
            for index in _iter_set_bits(reduce(or_, matches, 0)):
                _validate_pair(earlier_inputs[index], current)
        for current, files in candidates:
            bit = 1 << len(earlier_inputs)
            earlier_inputs.append(current)
            for token in _iter_tokens(files):
                by_token[token] |= bit
            for token in _iter_prefix_tokens(files):
                by_prefix_token[token] |= bit


def _iter_tokens(files: Iterable[InputFile]) -> Iterator[Hashable]:
    """Two files share rows if a token of either is a prefix token of the other."""
    for file in files:
        yield file.digest
        if file.prefix_checksums:
            yield file.name, file.prefix_checksums


def _iter_prefix_tokens(files: Iterable[InputFile]) -> Iterator[Hashable]:
    for file in files:
        yield file.digest
        for length in range(len(file.prefix_checksums), 0, -CHECKSUM_LENGTH):
            yield file.name, file.prefix_checksums[:length]


def _iter_set_bits(bits: int) -> Iterator[int]:
    while bits:
        index = bits.bit_length() - 1
        bits ^= 1 << index
        yield index


def _validate_pair(earlier: _SavedInput, current: _SavedInput) -> None:
    """Raise an error unless filters or joined tables separate the rows of their common files."""
    if are_disjoint(earlier.source.constraint, current.source.constraint):
        return
    if _have_disjoint_keys(earlier.save, current.save):
        return
    joined_tables = zip(earlier.save.tables[1:], current.save.tables[1:], strict=False)
    if not all(_may_be_same_table(left, right) for left, right in joined_tables):
        return
    rows, earlier_rows = _describe_shared_rows(current.source, earlier.source)
    raise MonoidalError(
        f"{current.origin}: it holds {rows}, and {earlier.origin} holds {earlier_rows};"
        f" merging may count rows twice; {_ASSUME_DISJOINT}"
    )


def _may_be_same_table(left: Sequence[Input], right: Sequence[Input]) -> bool:
    """A joined table that was updated under its name still matches the same rows."""
    return any(
        not are_disjoint(first.constraint, second.constraint)
        and not _get_names_and_digests(first).isdisjoint(_get_names_and_digests(second))
        for first in left
        for second in right
    )


def _get_names_and_digests(source: Input) -> set[str]:
    return {text for file in source.files for text in (file.digest, file.name) if text}


def _describe_shared_rows(current: Input, earlier: Input) -> tuple[str, str]:
    earlier_by_digest = {file.digest: file for file in earlier.files}
    file = next((file for file in current.files if file.digest in earlier_by_digest), None)
    if file is None:
        tokens = set(_iter_tokens(earlier.files))
        prefix_tokens = set(_iter_prefix_tokens(earlier.files))
        file = next(
            file
            for file in current.files
            if tokens.intersection(_iter_prefix_tokens([file]))
            or prefix_tokens.intersection(_iter_tokens([file]))
        )
        earlier_name = f"another version of {file.name}, which starts with the same lines"
    else:
        earlier_name = earlier_by_digest[file.digest].name
        is_copy = earlier_name and file.name and earlier_name != file.name
        earlier_name = f"its copy {earlier_name}" if is_copy else "that file"
    return _describe_rows(file.name or "a file", current), _describe_rows(earlier_name, earlier)


def _describe_rows(file_name: str, source: Input) -> str:
    where = f" (where {' and '.join(source.where):.200})" if source.where else ""
    return f"rows of {file_name}{where}"

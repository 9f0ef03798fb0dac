"""The columns of an input whose files have different schemas."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from monoidal.formats.column_names import locate_columns, normalize_name
from monoidal.formats.stored_fields import StoredFields


class SchemaMerger:
    """Matches the fields of distinct `schemas` by their names and aliases."""

    def __init__(self, schemas: Iterable[StoredFields]) -> None:
        self._schemas = list(schemas)
        #: The current name of each renamed field, by its normalized former name.
        self._current_names: dict[str, str] = {}
        for fields in self._schemas:
            used_names = {normalize_name(field.name) for field in fields}
            for field in fields:
                for alias in set(map(normalize_name, field.aliases)) - used_names:
                    self._current_names[alias] = field.name

    def list_names(self) -> list[str]:
        """Return the current names of all fields, in order of first appearance."""
        names: list[str] = []
        for fields in self._schemas:
            known_names = set(map(normalize_name, names))
            current_names = (self._get_current_name(field.name) for field in fields)
            names += [name for name in current_names if normalize_name(name) not in known_names]
        return names

    def get_synonyms(self, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """Return each of `names`, followed by the other names that its field has had."""
        former_names = defaultdict(list)
        for alias in sorted(self._current_names):
            former_names[normalize_name(self._get_current_name(alias))].append(alias)
        synonyms = {}
        for name in names:
            current_name = self._get_current_name(name)
            synonyms[name] = (name, current_name, *former_names[normalize_name(current_name)])
        return synonyms

    def _get_current_name(self, name: str) -> str:
        visited_names = set()  # A field may be renamed several times, even to a former name.
        while (key := normalize_name(name)) in self._current_names and key not in visited_names:
            visited_names.add(key)
            name = self._current_names[key]
        return name


def locate_fields(
    synonyms: Mapping[str, Sequence[str]], fields: StoredFields, path: str
) -> dict[str, int]:
    """Return the index in `fields` for each key of `synonyms` that has one."""
    header = [field.name for field in fields]
    stored_names = set(map(normalize_name, header))
    matches = {}
    for name, candidates in synonyms.items():
        stored_candidates = [each for each in candidates if normalize_name(each) in stored_names]
        if stored_candidates:
            matches[name] = stored_candidates[0]
    indices = locate_columns(matches.values(), header, path)
    return {name: indices[match] for name, match in matches.items()}

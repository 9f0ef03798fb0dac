"""The driver's log of completed rounds, from which another driver can resume."""

import base64
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import Any

from monoidal._internal.errors import MonoidalError
from monoidal.monoids import Aggregator
from monoidal.patterns.graphs.algorithm import Round
from monoidal.patterns.graphs.store.work_directory import WorkDirectory
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.storage.scratch import make_scratch_path

_FORMAT_VERSION = 1
_RUN_FILE = "monoidal-run.json"
_DATA_DIRECTORY = "monoidal-data"


@dataclass(frozen=True)
class Journal:
    """`directory` may contain the user's files. A run adds one file and `data_directory`."""

    directory: WorkDirectory
    totals: Aggregator[Any, Any, Any] | None
    #: Whether the directory survives a failure. If not, rounds are not recorded.
    is_durable: bool

    @property
    def data_directory(self) -> WorkDirectory:
        return self.directory / _DATA_DIRECTORY

    @property
    def has_unfinished_run(self) -> bool:
        return self.directory.has_file(_RUN_FILE) and self._has_round(0)

    def validate_parameters(self, parameters: Mapping[str, object]) -> None:
        """Raise if the recorded run had a different value for any of `parameters`."""
        if not self.directory.has_file(_RUN_FILE):
            return
        stored_parameters = self.directory.read_json(_RUN_FILE)
        for name, value in {"version": _FORMAT_VERSION, **parameters}.items():
            stored_value = stored_parameters.get(name)
            if stored_value == value:
                continue
            if name == "input":
                raise self._make_mismatch_error("input")
            raise self._make_mismatch_error(f"parameters ({name} {stored_value}, not {value})")

    def validate_formulas(self, round_number: int, formulas: dict[str, str]) -> None:
        stored_formulas = self.data_directory.read_json(_get_record_name(round_number))["formulas"]
        if stored_formulas != formulas:
            raise self._make_mismatch_error(
                f"formulas (round {round_number} had {stored_formulas}, not {formulas})"
            )

    def write_parameters(self, parameters: Mapping[str, object]) -> None:
        self.directory.remove_file(_RUN_FILE)
        self.directory.write_json(_RUN_FILE, {"version": _FORMAT_VERSION, **parameters})

    def commit_round(
        self, round: Round, total_states: list[str], formulas: dict[str, str]
    ) -> Round:
        """Record `round` as complete. Return it with the merge of each partition's totals."""
        if self.is_durable:
            record = {"round": asdict(round), "totals": total_states, "formulas": formulas}
            self.data_directory.write_json(_get_record_name(round.number), record)
        return self._add_totals(round, total_states)

    def read_rounds(self) -> list[Round]:
        rounds: list[Round] = []
        while self._has_round(len(rounds)):
            record = self.data_directory.read_json(_get_record_name(len(rounds)))
            rounds.append(self._add_totals(Round(**record["round"]), record["totals"]))
        return rounds

    def remove_data(self) -> None:
        # Round 0's record goes first, so that a partly removed directory is never resumed.
        self.data_directory.remove_file(_get_record_name(0))
        self.data_directory.remove()

    def _has_round(self, round_number: int) -> bool:
        return self.data_directory.has_file(_get_record_name(round_number))

    def _add_totals(self, round: Round, encoded_states: list[str]) -> Round:
        if self.totals is None:
            return round
        states = map(self.totals.loads, map(base64.b64decode, encoded_states))
        return replace(round, totals=self.totals.result(reduce(self.totals.merge, states)))

    def _make_mismatch_error(self, difference: str) -> MonoidalError:
        return MonoidalError(
            f"cannot resume in {self.directory.path}: it was created from other {difference}"
        )


def _get_record_name(round_number: int) -> str:
    return f"{round_number}.json"


@contextmanager
def open_temporary_journal(
    scratch: str | os.PathLike[str] | None, totals: Aggregator[Any, Any, Any] | None
) -> Iterator[Journal]:
    """Yield a journal in a new directory under `scratch`, which is always removed."""
    parent = os.fspath(scratch or tempfile.gettempdir())
    path = make_scratch_path(get_storage_for_path(parent), parent, "graph")
    directory = WorkDirectory.from_path(path, is_durable=False)
    try:
        if scratch is None:  # Under `scratch`, a cluster's workers may run as another user.
            directory.create_private()
        yield Journal(directory, totals, is_durable=False)
    finally:
        with suppress(MonoidalError):
            directory.remove()


@contextmanager
def open_durable_journal(
    work_dir: str | os.PathLike[str], resume: bool, totals: Aggregator[Any, Any, Any] | None
) -> Iterator[Journal]:
    """Yield the journal in `work_dir`. Its data is kept only if a resumable run fails."""
    directory = WorkDirectory.from_path(os.fspath(work_dir), is_durable=True)
    journal = Journal(directory, totals, is_durable=True)
    with directory.acquire_lock():
        if not journal.has_unfinished_run:
            journal.remove_data()
        elif not resume:
            raise MonoidalError(
                f"{directory.path} contains an unfinished run;"
                f" set `resume=True`, or delete {_RUN_FILE} there"
            )
        try:
            yield journal
        except BaseException:
            if not journal.has_unfinished_run:
                with suppress(MonoidalError):
                    journal.remove_data()
            raise
        journal.remove_data()

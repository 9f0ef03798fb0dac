"""Beam's pipeline options, from flags and keywords but never from `sys.argv`."""

import contextlib
import io
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat.cached_options import CachedOptions

# `sys.stderr` is per process, and overlapping redirections would restore the wrong stream.
_STDERR_LOCK = threading.Lock()


def parse_options(
    flags: Sequence[str], keywords: Mapping[str, object], default_flags: Sequence[str] = ()
) -> PipelineOptions:
    """`flags` and `keywords` override `default_flags`, which override Beam's defaults."""
    if isinstance(flags, str):
        raise MonoidalError(f"`beam_args` must be a list of flags, such as {flags.split()!r}")
    parser_stderr = io.StringIO()
    try:
        with _STDERR_LOCK, contextlib.redirect_stderr(parser_stderr):
            options = CachedOptions([*default_flags, *flags], **keywords)
            if flags:
                options.get_all_options()  # Beam would otherwise validate a flag on first use.
    except SystemExit:
        cause = parser_stderr.getvalue().rpartition("error: ")[2].strip()
        raise MonoidalError(f"invalid Beam option: {cause}") from None
    if options.view_as(StandardOptions).runner:
        raise MonoidalError("Beam's options must not select a runner; set `runner` before them")
    return options


def set_storage_options(flags: Sequence[str]) -> None:
    """Configure Beam's file systems, such as S3 and HDFS, before a pipeline exists."""
    FileSystems.set_options(parse_options(flags, {}))


def get_explicit_options(options: PipelineOptions) -> dict[str, Any]:
    """Return the options whose values differ from their defaults."""
    return dict(options.get_all_options(drop_default=True, retain_unknown_options=True))

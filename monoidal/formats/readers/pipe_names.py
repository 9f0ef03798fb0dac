"""The names of pipes, which are read from copies in temporary directories."""

import os
import re
import tempfile

PIPE_PURPOSE = "pipe"
STANDARD_INPUT = "standard input"
_COPY_PREFIX = f"monoidal-{PIPE_PURPOSE}-"


def restore_pipe_names(text: str) -> str:
    """Replace the path of each pipe's copy in `text` with the name of the pipe."""
    if _COPY_PREFIX not in text:
        return text
    directory_prefix = re.escape(os.path.join(tempfile.gettempdir(), _COPY_PREFIX))
    return re.sub(rf"{directory_prefix}[\w-]+(/(?={STANDARD_INPUT}))?", "", text)

"""Showing the parameters in a library error message as the flags that set them."""

import ast
import re
import shlex
from collections.abc import Collection

_PARAMETER = re.compile(r"`(?P<name>\w+)(?:=(?P<value>.+?))?`(?!\w)")
_RENAMED_PARAMETERS = {"types": "type", "WriteStates": "save"}
_RENAMED_VALUES = {("quote", ""): "none", ("comment", ""): "none", ("delimiter", "\t"): "tab"}


def replace_parameters_with_flags(message: str, flags: Collection[str]) -> str:
    """Rewrite each parameter that has a flag in `flags`; see `format_argument`.

    >>> replace_parameters_with_flags("set `types={'zip': 'text'}` or `max_bytes`", ["--type"])
    'set --type zip=text or `max_bytes`'
    """

    def replace(match: re.Match[str]) -> str:
        name = match["name"]
        flag = "--" + _RENAMED_PARAMETERS.get(name, name).replace("_", "-")
        if flag not in flags:
            return match[0]
        if match["value"] is None:
            return flag
        try:
            return _format_flag(flag, ast.literal_eval(match["value"]))
        except ValueError, SyntaxError:  # The backticks are in the user's data.
            return match[0]

    return _PARAMETER.sub(replace, message)


def _format_flag(flag: str, value: object) -> str:
    match value:
        case True:
            return flag
        case False:
            return flag.replace("--", "--no-", 1)
        case dict():
            return " ".join(_format_flag(flag, f"{key}={item}") for key, item in value.items())
        case list() | tuple():
            return _format_flag(flag, ",".join(map(str, value)))
    text = _RENAMED_VALUES.get((flag.removeprefix("--"), str(value)), str(value))
    return f"{flag} {shlex.quote(text)}"

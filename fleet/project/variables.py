"""`${VAR}` and `${VAR:-default}`.

They are expanded inside values that are already parsed, so no variable can change a file's structure.
"""

import os
import re
from collections.abc import Mapping

VARIABLE = re.compile(r"(\$?)\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)


def expand(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """The text with its variables filled in. An unset one stays as written, and `$${X}` gives `${X}`."""

    def fill(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        return environment.get(name, match[0]) if default is None else environment.get(name) or default

    return VARIABLE.sub(fill, text)


def unset_in(text: str, environment: Mapping[str, str] = os.environ) -> list[str]:
    """The variables that the text needs and the environment lacks."""
    needed = (match[2] for match in VARIABLE.finditer(text) if not match[1] and match[3] is None)
    return [name for name in needed if name not in environment]


def values_in(text: str) -> dict[str, str]:
    """What the text takes from the environment, by variable."""
    names = (match[2] for match in VARIABLE.finditer(text) if not match[1])
    return {name: os.environ[name] for name in names if os.environ.get(name)}

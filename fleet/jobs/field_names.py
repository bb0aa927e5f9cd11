"""The names of a job row's fields, and all that reading a simple row needs.

fleet.jobs.models checks any other row. It is imported late, since pydantic would slow every command's start.
"""

import re
from collections.abc import Collection
from functools import lru_cache

from fleet.core.suggestions import did_you_mean, quoted
from fleet.core.values import Json, well_formed
from fleet.jobs.checking import InvalidRow, wrong

MAX_ID_LENGTH = 1024
LIMIT_FIELDS = ("max_steps", "max_tool_calls", "max_total_tokens", "max_cost", "max_duration")
_SETTINGS = "tenant agent pipeline sequence session limits anonymize pii classification metadata"
ROW_FIELDS = frozenset({"id", "input", "messages", *_SETTINGS.split()})


def field_name(key: str) -> str:
    """The field that a key or a column means, whatever its letter case and spacing."""
    return _spelt_plainly(key) if len(key) < 64 else key


@lru_cache(maxsize=1024)
def _spelt_plainly(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.replace("\ufeff", "").replace("\u200b", "").strip().lower())


def by_field_name(data: dict[str, Json], known: Collection[str], owner: str, remedy: str) -> dict[str, Json]:
    """The object with each key as the known field that it means. `remedy` is for a key that means none."""
    fields: dict[str, Json] = {}
    for key, item in data.items():
        name = field_name(key)
        if name in ("workspace", "traceparent"):
            raise InvalidRow(f"A row cannot set {name}; only whoever submits it can. Remove the field.")
        if name not in known:
            hint = ' Move it into "limits".' if name in LIMIT_FIELDS else did_you_mean(name, known)
            raise InvalidRow(f"{quoted(key)} is not a field of {owner}. {hint.lstrip() or remedy}")
        if name in fields:
            raise InvalidRow(f'"{name}" is given twice, in different spellings. Keep one.')
        fields[name] = item
    return fields


def read_id(found: Json) -> str | None:
    if type(found) is str:
        if len(found) > MAX_ID_LENGTH:
            raise InvalidRow(f"The id is longer than {MAX_ID_LENGTH:,} characters. Shorten it.")
        return well_formed(found) if found.strip() else None
    if type(found) is int or (type(found) is float and abs(found) < 2**53):
        return repr(found).removesuffix(".0")  # data frames write whole numbers as 7.0
    if found is not None:
        raise wrong("id", found, "text or a whole number")
    return None


def is_input(found: Json) -> bool:
    if isinstance(found, str):
        return bool(found) and not found.isspace()
    return isinstance(found, dict) and bool(found)

"""Reading the JSON that providers send, on any wire."""

import json
import re
from typing import TypeAlias

from fleet.core.json_text import InvalidJson, parse_json, parse_json_or
from fleet.core.messages import ToolCall
from fleet.core.values import Json, as_text, map_strings, well_formed

Body: TypeAlias = dict[str, Json]

_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
MOST_TOKENS = 10**8  # no call has as many, so such a count has wrapped round, and must not be charged


class UnusableReply(Exception):
    """The reply came whole, but Fleet cannot keep it. The message is a clause that says why."""


def decode(data: bytes, *, mend: bool = True) -> Json:
    """A body or an event. Without `mend`, halves of surrogate pairs are kept, for a stream to join.

    What `parse_json` refuses, such as NaN, is read all the same. It may be in a tool call's arguments,
    where it should fail that call alone.
    """
    if mend or not _ESCAPED_SURROGATE.search(data):
        try:
            return parse_json(data)
        except InvalidJson:
            pass
    try:
        parsed = json.loads(data.decode(errors="replace"))
        return map_strings(parsed, well_formed) if mend else parsed
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError):
        raise UnusableReply("it is nested too deep, or has a number that is too long") from None


def tool_call(call_id: Json, name: Json, arguments: Json, native: Body | None) -> ToolCall:
    """Any of them may be missing, or of another type than the API says: ids come as numbers too."""
    return ToolCall(as_text(call_id or ""), as_text(name or ""), arguments_text(arguments or ""), native)


def arguments_text(given: Json) -> str:
    """A call's arguments as the model gave them. `to_json` would turn NaN into null."""
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, separators=(",", ":"))


def arguments_object(arguments: str) -> Body | None:
    """A call's arguments, if they are the JSON object that the APIs require in a transcript."""
    parsed = parse_json_or(arguments, None)
    return parsed if isinstance(parsed, dict) else None


def other_fields(source: Body, *known: str) -> Body | None:
    """The fields that Fleet has no use for, which are kept to be sent back."""
    return {name: given for name, given in source.items() if name not in known and given is not None} or None


def count(source: Json, *path: str) -> int:
    """A token count. Any level of a usage report may be missing or null."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) and 0 < source < MOST_TOKENS else 0

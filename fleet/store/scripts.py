"""Assembles each Lua script from the shared modules, and gives them what Python also knows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from pathlib import Path

import orjson

from fleet.core.policy import FleetPolicy
from fleet.core.status import TRANSITIONS
from fleet.core.values import Json, to_json
from fleet.store import keys

LUA = Path(__file__).with_name("lua")
# Accepted work must be able to finish on a full Redis. New work is refused well before that.
ALLOW_OOM = "#!lua flags=allow-oom"
# In this order, each uses only those before it.
MODULES = (
    *("clock", "hashes", "policy", "timers", "outbox", "runs", "journal", "inbox", "lanes", "holds"),
    *(
        "limits",
        "routes",
        "credentials",
        "provider_batches",
        "retention",
        "cache",
        "gates",
        "lease",
        "sweeps",
        "shared_state",
        "children",
        "batches",
        "revisions",
        "history",
        "lifecycle",
        "call",
    ),
)
# These change a hash that they read only through hashes.lua, so a request sees what those before it did.
_SHARED = ("claim", "commit_if_leased")
POLICY_NUMBERS = ("max_open_jobs", "max_failures_in_a_row", "keep_runs_seconds", "keep_sessions_seconds")


@dataclass(frozen=True, slots=True)
class LuaScript:
    source: bytes
    sha: str
    is_shared: bool  # one call may serve several requests


@cache
def script(name: str) -> LuaScript:
    serving = f"return call.serve(function(request)\n{module_source(f'scripts/{name}')}\nend)"
    source = "\n".join((ALLOW_OOM, _constants(), *map(_scoped, MODULES), serving)).encode()
    return LuaScript(source, sha1(source, usedforsecurity=False).hexdigest(), name in _SHARED)


def module_source(name: str) -> str:
    return (LUA / f"{name}.lua").read_text()


def _scoped(name: str) -> str:
    """Only the module's own table is seen beyond it. Lua also makes closures faster with fewer names in scope."""
    return f"local {name}\ndo\n{module_source(name).replace(f'local {name} = ', f'{name} = ', 1)}\nend"


def request_bytes(request: Mapping[str, object], payloads: int = 0) -> bytes:
    """Absent, not null: cjson reads null as a value that Lua takes for true."""
    present = {name: given for name, given in request.items() if given is not None}
    present["payloads"] = payloads
    try:
        return orjson.dumps(present)
    except TypeError:  # a lone surrogate, as in a name typed in another encoding
        return to_json(present).encode()


def _constants() -> str:
    constants = {
        "key": {name: text for name, text in vars(keys).items() if name.isupper()},
        "TRANSITIONS": {status: dict.fromkeys(allowed, True) for status, allowed in TRANSITIONS.items()},
        "DEFAULT_POLICY": {name: getattr(FleetPolicy(), name) for name in POLICY_NUMBERS},
    }
    return "\n".join(f"local {name} = {_literal(table)}" for name, table in constants.items())


def _literal(data: Json) -> str:
    if isinstance(data, dict):
        return "{" + ", ".join(f"{name} = {_literal(item)}" for name, item in data.items()) + "}"
    return orjson.dumps(data).decode()

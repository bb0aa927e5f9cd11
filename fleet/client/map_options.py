"""The arguments of `fleet.map`, sorted by whom they are for. All that is not named here is the batch's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, with_config
from typing_extensions import TypedDict

from fleet.core.suggestions import did_you_mean, quoted
from fleet.core.validation import checked
from fleet.errors import Refused
from fleet.files.records import InputFormat
from fleet.jobs.prompts import refuse_a_file_name
from fleet.project.declarations import Agent, ModelKeys
from fleet.project.project import BARE
from fleet.service.submitting.options import BatchOptions

_Columns = Annotated[
    Sequence[str], BeforeValidator(lambda given: (given,) if isinstance(given, str) else tuple(given))
]


class _Reading(TypedDict, total=False):
    """Fields of `ReadOptions`."""

    id_column: str
    tenant_column: str
    pii_columns: _Columns
    attach: _Columns
    expect: str
    input_format: InputFormat
    rows_key: str
    encoding: str
    delimiter: str
    sheet: str
    header_row: int


@with_config(arbitrary_types_allowed=True)
class _Call(TypedDict, total=False):
    prompt: str
    batch: str
    project: Path | str
    concurrency: Annotated[int, Field(gt=0)]
    progress: bool


class MapOptions(_Call, _Reading, ModelKeys, BatchOptions, total=False):
    """docs/python.md describes each."""


@dataclass(frozen=True, slots=True)
class SortedOptions:
    call: _Call
    reading: dict[str, Any]
    batch: BatchOptions


def sort_options(options: Mapping[str, Any]) -> SortedOptions:
    rest = {name: given for name, given in options.items() if given is not None}
    if unknown := [name for name in rest if name not in MapOptions.__annotations__]:
        guess = did_you_mean(unknown[0], MapOptions.__annotations__)
        raise Refused(f"fleet.map does not take {quoted(unknown[0])}.{guess}")

    def taken(kind: type) -> Any:
        return {name: rest.pop(name) for name in kind.__annotations__ if name in rest}

    call, reading = checked(_Call, taken(_Call)), checked(_Reading, taken(_Reading))
    for name, text in (("prompt", call.get("prompt")), ("system_prompt", rest.get("system_prompt"))):
        if isinstance(text, str):
            refuse_a_file_name(text, f"`{name}`", "Give what the file holds.")
    if keys := taken(ModelKeys):
        rest["agent"] = _agent_with(keys, rest)
    return SortedOptions(call, dict(reading), checked(BatchOptions, rest, "fleet.map"))


def with_arguments_for_flags(message: str) -> str:
    def argument(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        return f"`{name}`" if name in MapOptions.__annotations__ else flag[0]

    return re.sub(r"(?<!\S)--([a-z-]+)", argument, message)


def _agent_with(keys: dict[str, Any], rest: dict[str, Any]) -> Agent:
    given = rest.get("agent") or rest.get("pipeline") or rest.get("sequence") or Agent(BARE.name)
    if not isinstance(given, Agent):
        raise Refused(
            f"`{next(iter(keys))}` is for a call with no agent, or with a fleet.Agent. "
            "Set it where the agent is defined."
        )
    route = {name: rest.pop(name) for name in ("provider", "model") if name in rest and "base_url" in keys}
    whole: Any = given.keys | keys | route
    return Agent(given.name, **whole)

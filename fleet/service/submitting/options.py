"""What a caller can say about a job, a batch or a selection, in Python and over HTTP alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PlainValidator, with_config
from typing_extensions import TypedDict

from fleet.core.plans import Target
from fleet.core.pricing import Pricing, Tier
from fleet.core.units import MAX_DOLLARS, read_seconds
from fleet.core.values import Json
from fleet.errors import Forbidden, Refused
from fleet.jobs.rows import RowDefaults
from fleet.project.declarations import Agent, Declaration, Pipeline


def _name_or(kind: type[Declaration]) -> PlainValidator:
    def check(given: object) -> object:
        if not isinstance(given, str | kind):
            raise ValueError(f"a name, or in Python a fleet.{kind.__name__}")
        return given

    return PlainValidator(check, json_schema_input_type=str)


class JobFields(TypedDict, total=False):
    """Those of a job row, beside its input."""

    id: str
    messages: Sequence[Mapping[str, Json]]
    agent: str | Agent
    pipeline: str | Pipeline
    sequence: str
    tenant: str
    session: str
    limits: Mapping[str, Json]
    anonymize: bool
    pii: Sequence[str]
    classification: str
    metadata: Json


@with_config(ConfigDict(extra="forbid"))
class BatchFields(TypedDict, total=False):
    agent: Annotated[str | Agent, _name_or(Agent), Field(description="For rows that name no target.")]
    pipeline: Annotated[str | Pipeline, _name_or(Pipeline)]
    sequence: str
    tenant: Annotated[str, Field(description="With an API key, it must be the key's.")]
    anonymize: bool
    max_cost: Annotated[float, Field(ge=0, le=MAX_DOLLARS, description="Dollars, for the whole batch.")]
    tier: Annotated[Tier, Field(description="`batch` and `flex` cost half as much, and take longer.")]
    deadline: Annotated[
        float | str,
        PlainValidator(read_seconds, json_schema_input_type=float | str),
        Field(
            description="Seconds, or a time such as 6h. To meet it, what is left goes at the standard tier."
        ),
    ]
    cache: Annotated[bool, Field(description="Answer a tenant's identical request from the earlier reply.")]
    fresh: Annotated[bool, Field(description="Run every row again.")]
    keep: Annotated[bool, Field(description="Keep the finished rows although the definition has changed.")]
    skip_invalid: Annotated[bool, Field(description="Give invalid rows a failed result, and run the rest.")]
    samples: Annotated[int, Field(ge=1, le=100, description="Run each row this many times, as ID#1, ID#2...")]
    retry_failed: Annotated[bool, Field(description="Also go on with the rows that failed before.")]


class Overrides(TypedDict, total=False):
    """What only the operator may choose, since it picks whose account pays or which folder is touched."""

    provider: str
    model: str
    workspace: Path | str


class JobOptions(JobFields, Overrides):
    pass


@with_config(ConfigDict(extra="forbid"))
class BatchOptions(BatchFields, Overrides, total=False):
    detectors: Sequence[str]  # beside the project's own; it implies `anonymize`


def declared_in(options: Mapping[str, object]) -> Declaration | None:
    """The agent or pipeline that is given whole, and not by its name."""
    given = (options.get("agent"), options.get("pipeline"))
    return next((each for each in given if isinstance(each, Declaration)), None)


def refuse_overrides(options: Overrides) -> None:
    if declared := declared_in(options):
        raise Forbidden(
            f"A key can only name an agent or a pipeline. Declare {declared.name} in the "
            "workers' project and give its name, or connect to Redis."
        )
    if given := sorted(options.keys() & Overrides.__optional_keys__):
        raise Forbidden(f"A key cannot choose the {given[0]}. Leave it out, or connect to Redis.")


def row_defaults(options: BatchOptions) -> RowDefaults:
    kinds: tuple[Literal["agent", "pipeline", "sequence"], ...] = ("agent", "pipeline", "sequence")
    named = [
        Target(kind, getattr(given, "name", str(given))) for kind in kinds if (given := options.get(kind))
    ]
    if len(named) > 1:
        raise Refused(f"Give one of agent, pipeline and sequence, not {' and '.join(map(str, named))}.")
    detectors = tuple(dict.fromkeys(options.get("detectors", ())))
    return RowDefaults(
        named[0] if named else None,
        options.get("tenant"),
        options.get("anonymize", False) or bool(detectors),
        workspace_in(options),
        detectors,
    )


def pricing_in(options: BatchOptions) -> Pricing:
    deadline = read_seconds(options["deadline"]) if "deadline" in options else None
    return Pricing(options.get("tier"), deadline, options.get("cache"))


def workspace_in(options: Overrides) -> str | None:
    if not (given := options.get("workspace")):
        return None
    if not Path(given).is_dir():
        raise Refused(f"There is no folder {given}. A workspace must be one that exists.")
    return str(Path(given).resolve())

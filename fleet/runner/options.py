"""The keyword arguments of an AgentRunner and of its turns, and what each must be."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Required, TypeAlias, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SkipValidation, with_config
from typing_extensions import TypedDict

from fleet.core.plans import PrivacyMode
from fleet.core.units import MAX_DOLLARS, read_seconds
from fleet.core.validation import Flaw, checked, must_be
from fleet.core.values import Json
from fleet.project.config import SMALLEST_WINDOW
from fleet.project.declarations import Agent as DeclaredAgent
from fleet.providers.request_fields import read_extra_body, read_thinking
from fleet.toolkit.extensions import Function
from fleet.toolkit.protocol import Tool
from fleet.toolkit.web import host_pattern, private_network

T = TypeVar("T")


def _as_list(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _agents(given: object) -> list[object]:
    agents = _as_list(given)
    if not all(isinstance(agent, DeclaredAgent) for agent in agents):
        raise ValueError("a list of fleet.Agent")
    return agents


def _event(given: object) -> object:
    if not hasattr(given, "is_set"):
        raise ValueError("a threading.Event or an asyncio.Event")
    return given


def _folder(given: Path | str) -> Path | str:
    if not Path(given).is_dir():
        raise Flaw(f"{given} is not a folder. Make it first.")
    return given


def _json_schema(schema: object) -> object:
    from jsonschema import SchemaError
    from jsonschema.validators import Draft202012Validator, validator_for

    if not isinstance(schema, dict):
        raise ValueError("a JSON Schema, as a dict. Pydantic's model_json_schema() gives one")
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise Flaw(f"is not valid JSON Schema: {error.message[:200]}. Correct it.") from None
    return schema


# A lone value counts as a list of one.
_Several: TypeAlias = Annotated[Sequence[T], BeforeValidator(_as_list)]
_Rate: TypeAlias = Annotated[float, Field(ge=0, le=MAX_DOLLARS), must_be("a number of dollars, 0 or more")]
_Count: TypeAlias = Annotated[int, Field(strict=True, gt=0), must_be("a whole number above 0")]


class _Stopping(TypedDict, total=False):
    should_stop: Callable[[], object]
    stop_event: Annotated[Any, PlainValidator(_event)]


@with_config(extra="forbid")
class _Allow(TypedDict, total=False):
    values: _Several[str]
    patterns: _Several[str]
    kinds: _Several[str]


@with_config(extra="forbid")
class _Privacy(TypedDict):
    allow: Annotated[
        _Allow, BeforeValidator(lambda given: given if isinstance(given, Mapping) else {"values": given})
    ]


@with_config(extra="forbid")
class _Price(TypedDict, total=False):
    input: Required[_Rate]
    output: Required[_Rate]
    cache_read: _Rate | None
    cache_write: _Rate | None
    cache_write_1h: _Rate | None


@with_config(extra="forbid")
class _Web(TypedDict, total=False):
    hosts: _Several[Annotated[str, AfterValidator(host_pattern)]]
    private_networks: _Several[Annotated[str, AfterValidator(private_network)]]
    search_url: str
    search_headers: Mapping[str, str]


@with_config(extra="forbid")
class Options(_Stopping, total=False):
    """docs/python.md describes each. Most are the fields of an agent's file."""

    provider: str
    model: str
    api_key: str
    base_url: str
    fallback: _Several[str]
    price: _Price
    system_prompt: str
    temperature: float
    max_tokens: _Count
    on_truncated: Annotated[Literal["fail", "continue"], must_be("one of: fail, continue")]
    context_window: Annotated[int, Field(strict=True, ge=SMALLEST_WINDOW)]
    compact: Annotated[Literal["auto", "off"], must_be("one of: auto, off")]
    effort: str
    top_p: Annotated[float, Field(ge=0, le=1)]
    stop: _Several[Annotated[str, Field(min_length=1)]]
    seed: Annotated[int, Field(strict=True, ge=0)]
    thinking: Annotated[bool | int | str | Mapping[str, Json], PlainValidator(read_thinking)]
    extra_body: Annotated[Mapping[str, Json], PlainValidator(lambda given: read_extra_body(given) or None)]

    tools: Annotated[Sequence[Tool | Function | str], PlainValidator(_as_list)]
    max_plan_revisions: Annotated[int, Field(strict=True, ge=0)]
    subagents: Annotated[Sequence[DeclaredAgent], PlainValidator(_agents)]
    web: _Web
    approval_for: _Several[str]
    approval_timeout: Annotated[
        float | str, PlainValidator(lambda given: 0 if given == 0 else read_seconds(given))
    ]
    workspace: Annotated[Path | str, must_be("a folder's path"), AfterValidator(_folder)]

    # These are checked together, as a job row's are.
    limits: Mapping[str, Json]
    max_steps: SkipValidation[int]
    max_tool_calls: SkipValidation[int]
    max_total_tokens: SkipValidation[int]
    max_cost: SkipValidation[float | str]
    max_duration: SkipValidation[float | str]

    rules: _Several[Annotated[Function | str, must_be("a function or a rule's name")]]
    extra_rules: _Several[SkipValidation[Function]]
    require_delivery: bool
    audit_mode: bool
    locale: Annotated[Literal["en", "fr"], must_be("one of: en, fr")]
    read_only_patterns: _Several[str]
    verify_patterns: _Several[str]

    output_schema: Annotated[dict[str, Json], PlainValidator(_json_schema)]
    validators: _Several[SkipValidation[Function]]
    expected_files: _Several[Annotated[str, BeforeValidator(str)]]
    max_attempts: _Count

    anonymize: Annotated[
        bool | PrivacyMode, must_be(f"one of: True, False, {', '.join(get_args(PrivacyMode))}")
    ]
    privacy: _Privacy
    hooks: SkipValidation[Sequence[Function] | Mapping[str, Function | Sequence[Function]]]
    on_event: Function
    on_step: Function
    on_error: Function
    on_approval: Function


@with_config(extra="forbid")
class RunnerOptions(Options, total=False):
    model_call: Function


@with_config(extra="forbid")
class TurnOptions(_Stopping, total=False):
    approve: SkipValidation[bool]  # the decision about `TurnResult.waiting`; nothing but True approves
    note: str  # which the model is shown
    arguments: dict[str, Json]  # approved in place of all the call's own
    answer: str  # to the question that it waits at
    message: str  # for a turn that has not ended
    outcome: Json  # what an unknown outcome really was, in place of running the call again
    # These are checked with the turn's job row.
    tenant: SkipValidation[str]
    pii: SkipValidation[Sequence[str]]
    classification: SkipValidation[str]


def read_options(kind: type, given: Mapping[str, object], taker: str) -> dict[str, Any]:
    """An option that is None counts as not given."""
    return checked(kind, {name: value for name, value in given.items() if value is not None}, taker)

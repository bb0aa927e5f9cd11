"""The fields of a job row in Fleet's own shape: the models that check them, and their JSON Schema.

An invalid row's run id is a digest of its error. So rewording an error here, or reordering the fields,
gives such a row a second run when its file is submitted again.
"""

import re
from functools import lru_cache
from typing import Annotated, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from fleet.core.limits import Limits
from fleet.core.messages import Message
from fleet.core.plans import Target, TargetKind
from fleet.core.suggestions import quoted
from fleet.core.units import to_nanos
from fleet.core.validation import DollarsAsNanos, Flaw, Seconds, checked, must_be
from fleet.core.values import Json
from fleet.jobs.chat import parse_messages
from fleet.jobs.checking import InvalidRow
from fleet.jobs.field_names import LIMIT_FIELDS, by_field_name, is_input, read_id

MAX_LABEL_LENGTH = 200
MAX_COUNT = 10**15  # Redis's Lua counts exactly up to 2^53
MAX_JOB_DOLLARS = 10**6

_TARGET_KINDS: tuple[TargetKind, ...] = ("agent", "pipeline", "sequence")
_shared_target = lru_cache(maxsize=64)(Target)


def _label(found: Json) -> str:
    text = str(found).strip() if type(found) in (str, int) else ""
    if not 0 < len(text) <= MAX_LABEL_LENGTH:
        raise ValueError(f"text of 1 to {MAX_LABEL_LENGTH} characters")
    if not text.isprintable() and re.search(r"[\x00-\x1f\x7f]", text):
        raise Flaw(f"{quoted(text)} holds a control character. Remove it.")
    return text


_LabelText: TypeAlias = Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH)]
_Label: TypeAlias = Annotated[str, PlainValidator(_label, json_schema_input_type=_LabelText | int)]
_Conversation: TypeAlias = Annotated[
    tuple[Message, ...],
    PlainValidator(parse_messages),
    WithJsonSchema({"type": "array", "minItems": 1, "items": {"type": "object", "required": ["role"]}}),
]
_WHOLE = BeforeValidator(lambda found: int(found) if type(found) is float and found.is_integer() else found)
_FROM_0 = must_be("a whole number from 0 to 10^15")
_FROM_1 = must_be("a whole number from 1 to 10^15")
_Count: TypeAlias = Annotated[int, Field(ge=0, le=MAX_COUNT), _WHOLE, _FROM_0]
_PositiveCount: TypeAlias = Annotated[int, Field(ge=1, le=MAX_COUNT), _WHOLE, _FROM_1]


class RowLimits(BaseModel, extra="forbid", strict=True, title="Limits"):
    """These can only tighten the limits that already apply."""

    max_steps: _PositiveCount | None = Field(None, description="Model calls.")
    max_tool_calls: _Count | None = Field(None, description="Tool calls.")
    max_total_tokens: _PositiveCount | None = Field(None, description="Input and output tokens together.")
    max_cost: Annotated[
        DollarsAsNanos | None,
        Field(le=to_nanos(MAX_JOB_DOLLARS)),
        WithJsonSchema({"type": ["number", "string", "null"], "minimum": 0, "maximum": MAX_JOB_DOLLARS}),
        must_be(f"a number of dollars from 0 to {MAX_JOB_DOLLARS:,}, such as 0.5"),
    ] = Field(None, description="Dollars, for the run and all that it spawns.")
    max_duration: Annotated[
        Seconds | None, must_be('seconds above 0, or text such as "90s", "5m" or "1h30m"')
    ] = Field(None, description='Seconds of work, or text such as "5m" or "1h30m". Waiting is not counted.')

    @model_validator(mode="before")
    @staticmethod
    def _in_any_spelling(found: Json) -> dict[str, Json]:
        if not isinstance(found, dict):
            raise ValueError('an object such as {"max_steps": 10}')
        return by_field_name(found, LIMIT_FIELDS, "limits", f"Use {', '.join(LIMIT_FIELDS)}.")

    def to_limits(self) -> Limits:
        return Limits(
            self.max_steps, self.max_tool_calls, self.max_total_tokens, self.max_cost, self.max_duration
        )


class JobRow(BaseModel, strict=True, title="Job"):
    """A row with neither `input` nor `messages` is itself the input, less its `id`."""

    id: Annotated[str | None, PlainValidator(read_id, json_schema_input_type=str | float | None)] = Field(
        None, description="Unique within a batch, and returned as text. The default is the row's number."
    )
    messages: _Conversation | None = Field(
        None, description="A conversation in OpenAI's chat form, in place of `input`."
    )
    pii: Annotated[
        list[str | int | None] | str | None, must_be('a list of texts, such as ["Ada Lovelace"]')
    ] = Field(None, description="Values known to be personal. Giving any switches masking on.")
    anonymize: bool | None = Field(None, description="Mask personal data. False undoes nothing.")
    input: Annotated[
        str | dict[str, Json] | None, must_be('text or an object, such as {"items": [1, 2]}')
    ] = Field(None, description="What to work on.")
    tenant: _Label | None = Field(
        None, description="Whose budget and share the job uses. An API key fixes it."
    )
    agent: _Label | None = Field(None, description="The agent to run.")
    pipeline: _Label | None = Field(None, description="The pipeline to run, in place of an agent.")
    sequence: _Label | None = Field(None, description="The sequence to run, in place of an agent.")
    session: _Label | None = Field(
        None, description="Turns of one session run in order, each with the earlier ones as history."
    )
    limits: Annotated[  # written out in the schema, since a $ref would not survive being put in another
        RowLimits | None, WithJsonSchema(RowLimits.model_json_schema() | {"type": ["object", "null"]})
    ] = None
    classification: _Label | None = Field(
        None, description="A label that decides which providers may receive the job."
    )
    metadata: Json = Field(None, description="Any JSON. It is returned untouched, and no model sees it.")

    def require_work(self) -> None:
        if self.messages is None:
            if not is_input(self.input):
                raise InvalidRow('The input is empty. Give the row an "input" or "messages", or remove it.')
        elif self.input is not None:
            raise InvalidRow('The row has both "input" and "messages". Keep one.')
        elif (role := self.messages[-1].role) not in ("user", "tool"):
            raise InvalidRow(
                f"The last of the messages has the role {role}, so there is nothing to answer. "
                "End with a user's message or a tool's result."
            )

    def target(self) -> Target | None:
        target = None
        for kind in _TARGET_KINDS:
            if name := getattr(self, kind):
                if target:
                    raise InvalidRow(f'The row has both "{target.kind}" and "{kind}". Keep one.')
                target = _shared_target(kind, name)
        return target

    def personal_values(self) -> tuple[str, ...]:
        values = [self.pii] if isinstance(self.pii, str) else self.pii or ()
        return tuple(dict.fromkeys(text for v in values if v is not None and (text := str(v).strip())))


def read_row(fields: dict[str, Json]) -> JobRow:
    """From fields that have been through `by_field_name`, which refuses unknown ones."""
    return checked(JobRow, fields, refusal=InvalidRow)


JOB_ROW_SCHEMA = JobRow.model_json_schema() | {
    "examples": [{"id": "t-1", "input": "Where is order 1042?", "agent": "support"}]
}

"""What Fleet asks of a model API, and the ways in which one fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from fleet.core.jobs import WireRequest
from fleet.core.messages import Message
from fleet.core.plans import Route, ToolSpec
from fleet.core.policy import RateLimit
from fleet.core.pricing import Tier
from fleet.core.usage import Usage
from fleet.core.values import Json, value

ReplyStop: TypeAlias = Literal[
    "answered",
    "tool_calls",
    "paused",  # the provider wants its reply sent back so that it can go on
    "truncated",  # by the output cap or the context window
    "refused",
    "no_answer",  # it ended well, with neither an answer nor a call that can be run
    "invalid",  # the provider failed to meet the output schema, or gave a reason that Fleet does not know
]
FailureKind: TypeAlias = Literal[
    "throttled", "overloaded", "unreachable", "cut", "bad_request", "denied", "bad_key", "no_credit"
]
PieceKind: TypeAlias = Literal["text", "thinking"]
OnDelta: TypeAlias = Callable[[PieceKind, str], None]

# The type of an Opaque block that is never sent. It records what later requests must know of a reply:
# `tokens`, the length of its reasoning, and `unbound`, that the reasoning before it was given up.
NOTE = "fleet.note"
OLD_REASONING = "old_reasoning"  # of earlier replies, which a request can leave out like an optional field

_BY_STATUS: dict[int, FailureKind] = {
    401: "bad_key",
    402: "no_credit",
    403: "denied",
    407: "denied",  # by a proxy
    408: "overloaded",
    409: "overloaded",
    429: "throttled",
    498: "overloaded",  # Groq's, for a tier with no capacity
    499: "overloaded",  # Google's, for work that it gave up
}


@dataclass(frozen=True, slots=True)
class ModelRequest:
    route: Route
    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    max_tokens: int = 4096
    temperature: float | None = None
    effort: str | None = None
    prompt_cache: Literal["auto", "on", "off"] = "auto"
    output_schema: dict[str, Json] | None = None  # used where the provider's structured output fits it
    timeout_seconds: float = 600
    verbatim: WireRequest | None = None  # sent in place of all the above
    agent: str = ""  # with `contract`, picks the mock's script
    contract: str | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    thinking: dict[str, Json] | None = None  # in Anthropic's form; None leaves it to the model
    extra_body: dict[str, Json] | None = None
    masked: bool = False  # the model sees placeholders, and must be free to write them
    tier: Tier = "standard"


@dataclass(frozen=True, slots=True)
class ModelReply:
    message: Message
    stop: ReplyStop
    usage: Usage | None = None  # tokens only; None if the provider reported none
    detail: str | None = None  # the provider's own stop reason, or its explanation of a refusal
    response_id: str | None = None
    response_model: str | None = None
    raw: dict[str, Json] | None = None  # the whole body, for a verbatim request
    limits: RateLimit | None = None  # those that the provider advertised
    body: dict[str, Json] = field(default_factory=dict, compare=False, repr=False)  # says how it was billed
    request_id: str | None = None  # which the provider's support asks for
    temperature: float | None = None  # as it was sent


class ProviderError(Exception):
    """A call that gave no reply. `maybe_billed` is false only if it was refused or never sent."""

    def __init__(
        self,
        kind: FailureKind,
        message: str,
        *,
        retry_after_seconds: float | None = None,
        maybe_billed: bool = False,
        status: int | None = None,
        usage: Usage | None = None,
        limits: RateLimit | None = None,
        too_long: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_seconds = retry_after_seconds
        self.maybe_billed = maybe_billed
        self.status = status
        self.usage = usage  # if the provider said what it billed
        self.limits = limits
        self.too_long = too_long  # for the model's context window
        self.request_id: str | None = None


@value
class BatchOutcome:
    """What became of one request in a provider batch: a reply, or else a kind of failure."""

    reply: str | None = None  # the body, as JSON
    kind: FailureKind | Literal["unanswered", "lost"] = "unanswered"
    error: str = ""
    status: int | None = None
    request_id: str | None = None
    too_long: bool = False

    @classmethod
    def of(cls, error: ProviderError, request_id: str | None = None) -> "BatchOutcome":
        return cls(None, error.kind, str(error), error.status, request_id, error.too_long)

    @classmethod
    def unanswered(cls, happened: str) -> "BatchOutcome":
        return cls(error=f"Its provider batch {happened} before the request was run.")

    @classmethod
    def lost(cls, cause: str) -> "BatchOutcome":
        return cls(kind="lost", error=f"{cause}, and the call may have been billed.")


def kind_of_status(status: int) -> FailureKind:
    """What an HTTP status means when the error says no more."""
    return _BY_STATUS.get(status, "overloaded" if status >= 500 else "bad_request")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


class Provider(Protocol):
    async def call(self, request: ModelRequest, on_delta: OnDelta | None = None) -> ModelReply:
        """Get one reply, billed at most once, or raise ProviderError. Streams if `on_delta` is given."""

    async def aclose(self) -> None: ...

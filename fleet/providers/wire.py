"""What a wire protocol must supply.

A wire only translates. It writes a request's body, gathers a stream's events into the body that a
plain call would have returned, and reads that body. So streamed and plain replies cannot differ.
"""

import re
from dataclasses import dataclass
from typing import Protocol

from fleet.core.messages import Part
from fleet.core.policy import RateLimit
from fleet.core.usage import Usage
from fleet.core.values import Json
from fleet.providers.bodies import Body
from fleet.providers.protocol import ModelRequest, OnDelta, ReplyStop
from fleet.providers.transcript import Transcript

_REASONS: dict[ReplyStop, tuple[str, ...]] = {
    "answered": (
        *("stop", "end_turn", "stop_sequence", "stop_word", "eos", "eos_token", "end"),
        *("complete", "completed", "finished"),
    ),
    "tool_calls": ("tool_calls", "tool_call", "tool_use", "function_call"),
    "paused": ("pause_turn",),
    "truncated": (
        *("length", "max_tokens", "max_output_tokens"),
        *("model_length", "model_context_window_exceeded"),
    ),
    "refused": (
        *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"),
        *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
    ),
    "no_answer": (
        *("malformed_function_call", "unexpected_tool_call", "malformed_tool_use"),
        "function_call_filter: malformed_function_call",
    ),
}
_STOPS = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons}


@dataclass(slots=True)
class Reading:
    """A reply as its wire gave it. `answered` stands for any good end, with tool calls or without."""

    parts: list[Part]
    stop: ReplyStop
    detail: str | None  # None if the server did not say why the reply ended
    usage: Usage | None
    limits: RateLimit | None = None


def stop_of(reason: Json) -> ReplyStop:
    """Gateways pass on the reasons of the API behind them, so any wire may bring any of these."""
    return _STOPS.get(str(reason).lower(), "invalid") if reason else "answered"


def unsupported(field: str) -> re.Pattern[str]:
    """The error of a model that lacks the field, rather than of one that finds its value out of range."""
    lacking = "unsupported|not support|n't support|unknown|unrecogni[sz]ed|not permitted|not allowed"
    return re.compile(rf"\A(?=.*\b{field}\b).*({lacking})", re.I | re.S)


class ErrorInReply(Exception):
    """The provider put an error where a reply or an event should have been."""

    def __init__(self, body: Json) -> None:
        self.body = body


class Gatherer(Protocol):
    @property
    def complete(self) -> bool:
        """Whether the event that ends a reply has come. Streams can stop short with no error."""

    def add(self, event: Body) -> None: ...

    def close(self) -> None:
        """The server has sent [DONE]."""
        return

    def body(self) -> Body: ...


class WireProtocol(Protocol):
    path: str
    needs_tools_defined: bool  # for calls and results in the transcript
    longest_plain_reply: float  # a higher output cap is streamed
    # What a request can do without, each with the pattern of an error that refuses it. The least loss is first.
    optional: dict[str, re.Pattern[str]]
    stale_reasoning: re.Pattern[str]  # the error that refuses replayed reasoning

    def write(self, request: ModelRequest, transcript: Transcript, without: frozenset[str]) -> Body: ...

    def write_verbatim(self, body: Body, cap: int, without: frozenset[str]) -> Body:
        """Adjust a copy of a batch file's body. `cap` is the output cap to add to it, or 0."""

    def streamed(self, body: Body, without: frozenset[str]) -> Body: ...

    def gatherer(self, on_delta: OnDelta) -> Gatherer: ...

    def read(self, body: Body) -> Reading: ...

    def usage(self, body: Body) -> Usage | None:
        """What a body says was billed, even if it reports an error."""

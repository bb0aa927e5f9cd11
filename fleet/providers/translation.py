"""From a request to a wire's body and from a body to a reply, alike for direct calls and provider batches."""

import json
from dataclasses import replace
from typing import cast
from urllib.parse import urlsplit

from fleet.core.json_text import InvalidJson, parse_json
from fleet.core.messages import ToolCall
from fleet.core.values import without_keys
from fleet.providers.anthropic_messages import AnthropicMessages
from fleet.providers.bodies import Body, UnusableReply, decode
from fleet.providers.openai_chat import OpenAIChat
from fleet.providers.openai_responses import OpenAIResponses
from fleet.providers.protocol import (
    OLD_REASONING,
    BatchOutcome,
    FailureKind,
    ModelReply,
    ModelRequest,
    ProviderError,
)
from fleet.providers.replies import model_reply
from fleet.providers.settings import ProviderSettings
from fleet.providers.tokens import own_cap
from fleet.providers.transcript import arrange
from fleet.providers.wire import ErrorInReply, Reading, WireProtocol

# What reading a body of the wrong shape raises.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def wire_for(settings: ProviderSettings) -> WireProtocol:
    if settings.kind == "anthropic":
        return AnthropicMessages()
    if settings.kind == "openai-responses":
        return OpenAIResponses()
    at_openai = settings.cloud == "azure" or urlsplit(settings.address or "").hostname == "api.openai.com"
    return OpenAIChat(settings.max_tokens_field, at_openai=at_openai)


def request_body(wire: WireProtocol, request: ModelRequest, without: frozenset[str], *, stream: bool) -> Body:
    """`without` names the optional parts to leave out."""
    if request.verbatim:
        # The route's model is the one that was priced, and may have been chosen over the row's.
        body = without_keys(request.verbatim.body, "stream", "stream_options") | {
            "model": request.route.model
        }
        cap = 0 if own_cap(request.verbatim.wire, body) else max(request.max_tokens, 0)
        body = wire.write_verbatim(body, cap, without)
    else:
        without |= set() if stream else {"summary"}  # of the model's thinking, which only a stream shows
        as_text = wire.needs_tools_defined and not request.tools
        transcript = arrange(request, unbind=OLD_REASONING in without, tools_as_text=as_text)
        body = wire.write(request, transcript, without)
    if request.tier == "flex":
        body["service_tier"] = "flex"
    elif request.tier == "batch":
        body.pop("service_tier", None)
    return wire.streamed(body, without) if stream else body


def more_to_leave_out(
    wire: WireProtocol,
    request: ModelRequest,
    without: frozenset[str],
    refusal: ProviderError,
    *,
    stream: bool,
) -> frozenset[str] | None:
    """What to leave out next, if the refusal names something that the request has and can do without."""
    if refusal.kind != "bad_request" or refusal.maybe_billed:
        return None
    sent = request_body(wire, request, without, stream=stream)
    for name, pattern in (*wire.optional.items(), (OLD_REASONING, wire.stale_reasoning)):
        fewer = without | {name}
        if pattern.search(str(refusal)) and request_body(wire, request, fewer, stream=stream) != sent:
            return fewer
    return None


def reply_to(request: ModelRequest, reading: Reading, body: Body, without: frozenset[str]) -> ModelReply:
    if request.verbatim:  # the body is the row's result, so it must be fit to store
        has_calls = any(isinstance(part, ToolCall) for part in reading.parts)
        body = parse_json(json.dumps(body), nan_as_null=not has_calls)
    return model_reply(request, reading, body, unbound=OLD_REASONING in without)


def read_batched(
    settings: ProviderSettings, request: ModelRequest, without: frozenset[str], outcome: BatchOutcome
) -> ModelReply:
    """Raises the ProviderError that a direct call would have."""
    from fleet.providers.failures import Failures

    wire, failures, body = wire_for(settings), Failures(settings), Body()
    if outcome.reply is None:
        kind = cast(FailureKind, outcome.kind)
        failure = ProviderError(kind, outcome.error, status=outcome.status, too_long=outcome.too_long)
    else:
        try:
            body = decode(outcome.reply.encode())
            if body.get("error"):
                raise ErrorInReply(body)
            return replace(reply_to(request, wire.read(body), body, without), request_id=outcome.request_id)
        except ErrorInReply as error:
            failure = failures.reported(200, error.body, {}, wire.usage(body))
        except (UnusableReply, InvalidJson) as error:
            failure = failures.unusable(error)
        except (*MALFORMED, RecursionError):
            failure = failures.unreadable(body, {})
    failure.request_id = outcome.request_id
    raise failure

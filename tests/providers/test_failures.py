"""Every failure has a kind, an honest word on billing, and a sentence that holds no key."""

import asyncio
import time
from email.utils import formatdate

import pytest

from fleet.providers.protocol import ProviderError
from tests.support.provider_calls import LOOKUP, answers, ask, listener
from tests.support.provider_server import API_KEY, Answer, Call, ProviderServer


async def failure(provider, request=None, streamed=False):
    with pytest.raises(ProviderError) as caught:
        await provider.call(request or ask(), listener(streamed))
    message = str(caught.value)
    assert message.startswith("Provider local ") and message.endswith(".") and message.isprintable()
    assert API_KEY not in message
    return caught.value


async def test_a_refusal_has_its_kind_costs_nothing_and_is_not_retried(server, connect, wire, streamed):
    kinds = {
        **{kind: kind for kind in ("throttled", "overloaded", "bad_request", "bad_key", "no_credit")},
        "server_error": "overloaded",
        "not_found": "bad_request",
    }
    provider = connect(wire)
    for scripted, kind in kinds.items():
        answers(server, Answer(error=scripted, retry_after=7, message=f"No,\nnot with {API_KEY}."))
        error = await failure(provider, streamed=streamed)
        assert (error.kind, error.maybe_billed, error.retry_after_seconds) == (kind, False, 7)
        assert "No, not with [key]" in str(error)
    assert len(server.requests) == len(kinds)


async def test_errors_are_told_apart_by_what_they_say_and_not_only_by_status(server, connect, wire):
    spend_cap = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    cases = [
        (429, {"error": spend_cap}, "no_credit", False),
        (
            429,
            {"error": {"type": "rate_limit_error", "details": {"error_code": "ramp_limit_exceeded"}}},
            "throttled",
            False,
        ),
        (
            400,
            {"error": {"message": "You have reached your specified API usage limits."}},
            "no_credit",
            False,
        ),
        (
            400,
            {"error": {"message": "Your credit balance is too low to access the API."}},
            "no_credit",
            False,
        ),
        (400, {"error": {"message": "Bad value: Your credit balance is too low"}}, "bad_request", False),
        (429, {"error": {"type": "insufficient_quota", "code": "anything_new"}}, "no_credit", False),
        (429, {"error": {"code": "project_spend_limit_exceeded"}}, "no_credit", False),
        (429, {"error": {"type": "billing_not_active"}}, "no_credit", False),
        (
            429,
            {"error": {"code": "rate_limit_exceeded", "message": "Request too large for m"}},
            "bad_request",
            False,
        ),
        (400, b'[{"error": {"code": 400, "message": "API key not valid."}}]', "bad_key", False),
        (413, b"too big", "bad_request", False),
        (502, b"<html>Bad gateway</html>", "overloaded", False),
        (504, b"", "overloaded", True),
        (200, {"error": {"code": 429, "message": "Upstream is busy"}}, "throttled", True),
        (200, b"<html>Welcome</html>", "cut", True),
        (200, {"unexpected": "shape"}, "cut", True),
    ]
    provider = connect(wire)
    for status, body, kind, billed in cases:
        answers(server, Answer(raw=body, status=status))
        error = await failure(provider)
        assert (error.kind, error.maybe_billed) == (kind, billed), body


async def test_retry_after_is_read_in_each_form_and_kept_within_reason(server, connect):
    provider = connect("anthropic")
    for headers, seconds in [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": formatdate(time.time() + 600, usegmt=True)}, pytest.approx(600, abs=60)),
        ({"retry-after": "4000000"}, 3600),
        ({"retry-after": "-5"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ]:
        answers(server, Answer(raw={}, status=429, headers=headers))
        assert (await failure(provider)).retry_after_seconds == seconds


async def test_a_reply_that_never_finished_is_an_error_that_may_be_billed(server, connect, wire, streamed):
    provider = connect(wire)
    for fault in ("cut", "drop", "stream_error"):
        answers(server, Answer("Some words first.", [Call("lookup", {"id": "7" * 40})], fault=fault))
        error = await failure(provider, ask(tools=[LOOKUP]), streamed)
        kind = "overloaded" if fault == "stream_error" and streamed else "cut"
        assert (error.kind, error.maybe_billed) == (kind, True)
        assert "400, message" not in str(error)
    assert len(server.requests) == 3
    assert (await provider.call(ask())).stop == "answered"


async def test_a_call_ends_at_its_deadline(server, connect, wire, streamed):
    server.script = lambda seen: Answer(fault="hang")
    error = await failure(connect(wire), ask(timeout_seconds=0.05), streamed)
    assert (error.kind, error.maybe_billed) == ("cut", True)
    assert "within 0.05 s" in str(error)


async def test_a_cancelled_call_stays_cancelled_and_is_still_billed(server, connect, wire):
    answers(server, Answer("Late.", delay=60))
    call = asyncio.create_task(connect(wire).call(ask()))
    while not server.output_tokens:
        await asyncio.sleep(0.005)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert server.requests[0].input_tokens > 0


async def test_a_provider_that_is_down_costs_nothing_and_is_used_again_once_it_is_back(server, connect, wire):
    provider = connect(wire)
    await provider.call(ask())
    await asyncio.to_thread(server.stop)
    error = await failure(provider)
    assert (error.kind, error.maybe_billed) == ("unreachable", False)
    assert f"127.0.0.1:{server.port}" in str(error)
    server.start()
    assert (await provider.call(ask())).stop == "answered"


async def test_a_wrong_key_that_the_provider_echoes_is_not_shown(connect, wire):
    error = await failure(connect(wire, api_key="wrong-key-0123456789"))
    assert error.kind == "bad_key" and "0123456789" not in str(error)


async def test_a_redirect_is_not_followed_with_the_key(server, connect, wire):
    with ProviderServer() as elsewhere:
        answers(server, Answer(raw=b"", status=307, headers={"Location": f"{elsewhere.url}/v1/messages"}))
        error = await failure(connect(wire))
        assert not elsewhere.requests
    assert error.kind == "bad_request" and "base_url" in str(error)

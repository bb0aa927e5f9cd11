import asyncio
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fleet.core.plans import ToolSpec
from fleet.errors import Refused
from fleet.toolkit.protocol import OutcomeUnknown, RetryLater, ToolError
from fleet.toolkit.sources import HttpSource


@pytest.fixture
async def service():
    async def handle(request):
        server.paths.append(request.raw_path)
        match request.path.split("/")[1:]:
            case ["status", code]:
                return web.Response(
                    status=int(code), text="why", headers={"retry-after": "7", "location": "/"}
                )
            case ["drop"]:
                request.transport.close()
            case ["hang"]:
                await asyncio.Event().wait()
            case ["huge"]:
                return web.Response(body=b"x" * (9 << 20))
        seen = {"headers": {k.lower(): v for k, v in request.headers.items()}, "body": await request.text()}
        return web.json_response(seen, headers={"set-cookie": "session=first-tenant"})

    async with RawTestServer(handle) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.port}"
        yield server


def declare(call, url, timeout=30, **options):
    spec = ToolSpec("t", "", {"type": "object", "properties": {"v": {}, "w": {}}}, timeout_seconds=timeout)
    call.registry.declare(spec, HttpSource(url, **options), group="g")


async def test_a_call_carries_its_arguments_key_trace_and_classification_and_no_cookie(
    call, service, monkeypatch
):
    monkeypatch.setenv("SERVICE_URL", service.url)
    call.context = {"idempotency_key": "k", "traceparent": "00-a-b-01", "classification": "secret"}
    declare(call, "${SERVICE_URL}/x", headers={"Authorization": "Bearer ${SERVICE_KEY:-none}"})
    for _ in range(2):
        seen = await call("t", v="é")
    assert seen["body"] == '{"v":"é"}' and "cookie" not in seen["headers"]
    names = ("idempotency-key", "traceparent", "x-fleet-classification", "authorization")
    assert [seen["headers"][name] for name in names] == ["k", "00-a-b-01", "secret", "Bearer none"]


async def test_values_stay_text_in_urls_and_headers(call, service):
    declare(call, service.url + "/orders/{{v}}?a=1", method="get", headers={"X-Order": "{{v}}"})
    seen = await call("t", v="../a?b=${HOME}#é", w=["x&y", 2])
    assert service.paths == ["/orders/..%2Fa%3Fb%3D%24%7BHOME%7D%23%C3%A9?a=1&w=x%26y&w=2"]
    assert seen["headers"]["x-order"] == "../a?b=${HOME}#é"
    for value in ("..", "", "a\r\nX-Admin: 1"):
        with pytest.raises(ToolError, match="cannot"):
            await call("t", v=value)
    assert len(service.paths) == 1


@pytest.mark.parametrize(
    ("path", "failure", "message"),
    [
        ("status/429", RetryLater, "429"),
        ("status/503", RetryLater, "503"),
        ("status/404", ToolError, "404: why"),
        ("status/500", ToolError, "500: why"),
        ("status/307", ToolError, "not followed"),
        ("status/504", OutcomeUnknown, "504"),
        ("drop", OutcomeUnknown, "lost the answer"),
        ("hang", OutcomeUnknown, "no answer within"),
    ],
)
async def test_each_failure_says_whether_the_call_may_be_made_again(call, service, path, failure, message):
    declare(call, f"{service.url}/{path}", method="PUT", timeout=1 if path == "hang" else 30)
    with pytest.raises(failure, match=message) as raised:
        await call("t")
    assert service.paths == [f"/{path}"]
    assert failure is not RetryLater or raised.value.seconds == 7


async def test_a_request_that_never_connected_is_tried_later(call):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        declare(call, f"http://127.0.0.1:{closed.getsockname()[1]}/?key=private")
        with pytest.raises(RetryLater, match="cannot connect") as raised:
            await call("t")
    assert "private" not in str(raised.value)


async def test_a_large_answer_is_cut_and_says_so(call, service):
    declare(call, service.url + "/huge")
    assert (await call("t")).partition("\n")[::2] == ("x" * (8 << 20), "[The answer was cut at 8 MiB.]")


async def test_a_variable_that_is_escaped_is_sent_as_it_is_written(call, service, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "private")
    declare(call, service.url, headers={"X-Template": "$${SERVICE_KEY} $${UNSET_SERVICE_KEY} ${{v}}"})
    assert (await call("t", v="5"))["headers"]["x-template"] == "${SERVICE_KEY} ${UNSET_SERVICE_KEY} $5"


async def test_an_unset_variable_is_named_and_nothing_is_sent(call, service):
    declare(call, service.url, headers={"Authorization": "${UNSET_SERVICE_KEY}"})
    with pytest.raises(ToolError, match="UNSET_SERVICE_KEY"):
        await call("t")
    assert service.paths == []


@pytest.mark.parametrize(
    "url", ["{{v}}", "https://{{v}}/x", "https://example.com{{v}}", "${BASE}{{v}}", "ftp://example.com", "/x"]
)
async def test_no_parameter_can_choose_the_host(call, url):
    with pytest.raises(Refused, match="a host that no parameter changes"):
        declare(call, url)


async def test_an_unusable_proxy_holds_up_only_the_calls_that_need_it(call, service, monkeypatch):
    for name, text in {"all_proxy": "socks://127.0.0.1:1", "http_proxy": "", "no_proxy": "other"}.items():
        monkeypatch.setenv(name, text)
    declare(call, f"{service.url}/x")
    with pytest.raises(RetryLater, match="ALL_PROXY names a proxy"):
        await call("t")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    await call("t")
    assert service.paths == ["/x"]

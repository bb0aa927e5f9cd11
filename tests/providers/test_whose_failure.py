"""An error is classed by whose it is, in the forms that makers, clouds, gateways and local servers give it."""

import json

import pytest

from fleet.core.policy import RateLimit
from fleet.providers.failures import Failures
from fleet.providers.rate_limits import advertised
from fleet.providers.settings import ProviderSettings
from tests.providers.test_failures import failure
from tests.support.provider_calls import answers, ask
from tests.support.provider_server import Answer


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def anthropic(kind, code):
    return error(type=kind, details={"error_code": code})


def through_litellm(body, maker="AnthropicException"):
    return error(
        f"litellm.BadRequestError: {maker} - {json.dumps(body)}. Received Model Group=large", code="400"
    )


SPENT = error("Your credit balance is too low.", type="invalid_request_error")
ERRORS = {
    "bad_request": [
        (403, anthropic("permission_error", "organization_media_urls_disabled")),
        (400, error(code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"})),
        (403, error("some/model requires moderation on this gateway", code=403)),
        (500, error("the request exceeds the available context size, try increasing it", code=500)),
        (500, error("litellm.APIError: OpenAIException - This model's maximum context length is 8192")),
        (400, error("Unknown field: Budget has been exceeded")),
        (400, error(f"Invalid content: {json.dumps(SPENT)}")),
        (400, through_litellm(error(f"Invalid content: {json.dumps(SPENT)}"))),
        (500, through_litellm(error("prompt is too long: 9 tokens > 8 maximum"))),
        (200, error(code="bio_policy")),
        (200, error(code="image_too_large")),
        (200, error(code="failed_to_download_image")),
        (200, error(type="BadRequestError")),
        (200, error(type="validationException")),
    ],
    "denied": [
        (403, "<html><title>Attention Required!</title></html>"),
        (403, ""),
        (407, ""),
        (400, error("ExceededBudget: End User=u-7 over budget.", type="budget_exceeded")),
        (401, error("Authentication Error, API Key not allowed to access model.", type="auth_error")),
        (402, error("This request requires at least $0.50 in balance for files", code=402)),
        (403, error(type="permission_error")),
        (403, [error(code=403, status="PERMISSION_DENIED")]),
        (401, error(type="key_model_access_denied", code="401")),
        (402, error("This request requires more credits, or fewer max_tokens.", code=402)),
        (403, error("Provider returned error", code=403, metadata={"raw": "Blocked."})),
    ],
    "bad_key": [
        (400, anthropic("invalid_request_error", "organization_on_hold")),
        (400, anthropic("invalid_request_error", "cmek_key_disabled")),
        (400, error("This organization has been disabled.")),
        (403, {"message": "The security token included in the request is expired"}),
        (403, [error(status="PERMISSION_DENIED", details=[{"reason": "SERVICE_DISABLED"}])]),
        (403, error("Access denied due to Virtual Network/Firewall rules.", code="403")),
        (400, error(type="expired_key")),
        (400, [error("User location is not supported for the API use.", status="FAILED_PRECONDITION")]),
        (400, through_litellm(error("API key not valid."), "VertexAIException")),
        (401, "<html>401 Authorization Required</html>"),
    ],
    "no_credit": [
        (400, error(type="budget_exceeded", code="400")),
        (400, error("litellm.BadRequestError: OpenAIException - Budget has been exceeded! Cost: 14")),
        (400, through_litellm(SPENT)),
        (400, error(json.dumps(SPENT))),
        (400, error(code="billing_hard_limit_reached")),
        (403, error("Key limit exceeded (monthly limit).", code=403)),
        (403, anthropic("permission_error", "linked_billing_required")),
        (403, [error(status="PERMISSION_DENIED", details=[{"reason": "BILLING_DISABLED"}])]),
    ],
    "throttled": [
        (429, error("Provider returned error", code=429, metadata={"raw": "busy upstream"})),
        (200, error(type="throttlingException")),
        (200, error(code="too_many_requests")),
        (200, error(status="RESOURCE_EXHAUSTED")),
    ],
    "overloaded": [
        (522, "<html><title>Connection timed out</title></html>"),
        (500, {"error": "model requires more system memory than is available"}),
        (503, anthropic("api_error", "cmek_key_unreachable")),
        (401, error("Authentication Error, All connection attempts failed", type="auth_error")),
        (499, [error(status="CANCELLED")]),
        (200, error(code="server_error")),
        (200, error(code="something_new")),
        (400, error("Provider returned error", code=400, metadata={"raw": json.dumps(SPENT)})),
        (401, error("Provider returned error", code=401, metadata={"raw": "bad upstream key"})),
    ],
}


@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_is_the_requests_the_routes_or_the_accounts(kind):
    failures = Failures(ProviderSettings("local", "openai-chat"))
    for status, body in ERRORS[kind]:
        assert failures.reported(status, body, {}).kind == kind, body


def test_a_cause_outside_the_message_is_read_too():
    reported = Failures(ProviderSettings("local", "openai-chat")).reported
    amazons = {"x-amzn-errortype": "ThrottlingException:http://internal/"}
    assert reported(400, {"message": "Wait."}, amazons).kind == "throttled"
    assert "busy upstream" in str(reported(*ERRORS["throttled"][0], {}))
    assert "Attention Required!" in str(reported(*ERRORS["denied"][0], {}))


async def test_an_error_inside_a_reply_keeps_its_reported_usage(server, connect, streamed):
    usage = {"input_tokens": 70, "output_tokens": 3}
    body = {"status": "failed", "output": [], "usage": usage, **error(code="bio_policy")}
    answers(server, Answer(raw=[{"type": "response.failed", "response": body}] if streamed else body))
    failed = await failure(connect("openai-responses"), streamed=streamed)
    assert (failed.kind, failed.usage.total_tokens) == ("bad_request", 73)


async def test_an_error_in_place_of_a_reply_is_read_whatever_its_shape(server, connect, wire):
    for body, kind in [
        ({"object": "error", "message": "No room.", "code": 400}, "bad_request"),
        ({"code": 401, "msg": "No room."}, "bad_key"),
        ([error("No room.", code=429)], "throttled"),
    ]:
        answers(server, Answer(raw=json.dumps(body).encode()))
        failed = await failure(connect(wire))
        assert (failed.kind, "No room" in str(failed)) == (kind, True)


async def test_advertised_limits_come_with_a_reply_and_with_a_refusal(server, connect, wire):
    headers = {"x-ratelimit-limit-requests": "500", "x-ratelimit-limit-tokens": "30000"}
    answers(server, Answer("Yes.", headers=headers), Answer(raw={}, status=429, headers=headers))
    provider = connect(wire)
    assert (await provider.call(ask())).limits == (await failure(provider)).limits == RateLimit(500, 30_000)


def test_limits_are_read_as_each_maker_writes_them():
    sizes = {"requests": "50", "tokens": "8000", "input-tokens": "30000", "output-tokens": "8000"}
    headers = {f"anthropic-ratelimit-{kind}-limit": most for kind, most in sizes.items()}
    assert advertised(headers) == RateLimit(50, input_tpm=30_000, output_tpm=8000)
    azures = {"x-ratelimit-limit-requests": "10", "x-ratelimit-renewalperiod-requests": "10"}
    assert advertised(azures) == RateLimit(60)
    for nonsense in ("0", "-1", "", "many", "9" * 5000):
        assert advertised({"x-ratelimit-limit-requests": nonsense}) is None

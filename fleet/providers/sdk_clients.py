"""Makes the official SDKs' clients, for the makers' APIs, for compatible servers and for the clouds.

Their retries are off, because a retry must wait in Redis and hold money again, and so is their tracing,
which would count each call twice. A cloud's client that is given no key finds that cloud's usual
credentials at its first call, and refreshes them.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from fleet.providers.connections import HttpClient
from fleet.providers.settings import ProviderSettings

_NO_KEY = "none"  # given no key at all, an SDK would look for one and send it to any server
_UNDATED = "v1"  # Azure OpenAI's current API, whose paths and bodies are OpenAI's own
_ENTRA_SCOPES = {
    "azure": "https://cognitiveservices.azure.com/.default",
    "foundry": "https://ai.azure.com/.default",
}


@dataclass(frozen=True, slots=True)
class SdkClient:
    sdk: ModuleType
    client: Any
    routes_by_model: bool = False  # it makes a call's path from the body, which it must be given unencoded


def open_client(settings: ProviderSettings, opened: AsyncExitStack) -> SdkClient:
    """`opened` is given all that must be closed."""
    base_url, query = _split(settings.address)
    options = {"base_url": base_url, "default_query": query, "http_client": HttpClient(), "max_retries": 0}
    made = (_anthropic if settings.kind == "anthropic" else _openai)(settings, options, opened)
    opened.push_async_callback(made.client.close)
    # The SDKs add the environment's custom headers whatever the address, and no argument stops them.
    made.client._custom_headers = dict(settings.headers)
    return made


def _anthropic(settings: ProviderSettings, options: dict[str, Any], opened: AsyncExitStack) -> SdkClient:
    import anthropic

    key, base_url = settings.api_key, options["base_url"]
    options["open_telemetry"] = False
    if settings.cloud == "bedrock":
        # Only for a client with middleware does the SDK turn AWS's binary streams into server-sent events.
        bedrock = anthropic.AsyncAnthropicBedrock(
            api_key=key,
            aws_region=settings.region,
            aws_profile=settings.profile,
            middleware=[_unchanged],
            **options,
        )
        return SdkClient(anthropic, bedrock, routes_by_model=True)
    if settings.cloud == "vertex":
        assert settings.region and settings.project
        options["base_url"] = base_url and _ending_in("/v1", base_url)
        vertex = anthropic.AsyncAnthropicVertex(
            access_token=key, region=settings.region, project_id=settings.project, **options
        )
        return SdkClient(anthropic, vertex, routes_by_model=True)
    # A call's path starts with the version, which people often add to the base too.
    options["base_url"] = base_url = base_url.removesuffix("/v1")
    if settings.cloud == "foundry":
        options["base_url"] = _ending_in("/anthropic", base_url)
        return SdkClient(
            anthropic, anthropic.AsyncAnthropicFoundry(**_azure_key(settings, opened), **options)
        )
    return SdkClient(anthropic, anthropic.AsyncAnthropic(api_key=key or _NO_KEY, **options))


def _openai(settings: ProviderSettings, options: dict[str, Any], opened: AsyncExitStack) -> SdkClient:
    import openai

    client: openai.AsyncOpenAI
    is_dated = False
    if settings.cloud == "azure":
        base_url = _ending_in("/openai", options["base_url"])
        version = settings.api_version or options["default_query"].get("api-version") or _UNDATED
        if base_url.endswith("/openai") and version in (_UNDATED, "preview"):
            base_url += f"/{_UNDATED}"
        is_dated, options["base_url"] = not base_url.endswith(f"/{_UNDATED}"), base_url
        client = openai.AsyncAzureOpenAI(api_version=version, **_azure_key(settings, opened), **options)
    else:
        client = openai.AsyncOpenAI(api_key=settings.api_key or _NO_KEY, **options)
    client.organization = client.project = None  # these too were taken from the environment
    return SdkClient(openai, client, routes_by_model=is_dated)


def _azure_key(settings: ProviderSettings, opened: AsyncExitStack) -> dict[str, Any]:
    if settings.api_key:
        return {"api_key": settings.api_key}
    from azure.identity.aio import DefaultAzureCredential, get_bearer_token_provider

    credential = DefaultAzureCredential()
    opened.push_async_callback(credential.close)
    scope = _ENTRA_SCOPES[str(settings.cloud)]
    return {"azure_ad_token_provider": get_bearer_token_provider(credential, scope)}


def _split(address: str | None) -> tuple[str | None, dict[str, str]]:
    """The base and the query of an address, which may be a call's whole URL as a console shows it."""
    if address is None:
        return None, {}
    parts = urlsplit(address)
    path = parts.path.rstrip("/")
    for call in ("/chat/completions", "/responses", "/v1/messages"):
        path = path.removesuffix(call)
    base = parts._replace(path=path, query="", fragment="").geturl()
    return base, dict(parse_qsl(parts.query, keep_blank_values=True))


def _ending_in(usual_path: str, base_url: str) -> str:
    return base_url if urlsplit(base_url).path else base_url + usual_path


async def _unchanged(request: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    return await call_next(request)

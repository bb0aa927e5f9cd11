"""Provider names, and the clients behind them.

Checking a name imports no SDK, so that a command can refuse a missing key at once.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from fleet.core.jobs import Wire
from fleet.core.plans import Endpoint, Route
from fleet.core.pricing import Tier
from fleet.core.suggestions import did_you_mean
from fleet.errors import Refused
from fleet.providers import environment, price_list
from fleet.providers.mock import MockProvider, MockScript
from fleet.providers.protocol import Provider
from fleet.providers.settings import BatchSettings, ProviderKind, ProviderSettings

if TYPE_CHECKING:
    from fleet.providers.api_call import RemoteProvider
    from fleet.providers.batch_api import BatchApi

BUILT_IN: Mapping[str, ProviderKind] = {
    "anthropic": "anthropic",
    "openai": "openai-responses",
    "openai-responses": "openai-responses",
    "ollama": "openai-chat",
    "mock": "mock",
}
_MOST_MODELS = 1024  # their names come from job files, so their number has no other limit


def lacks_tier(provider: str, tier: Tier) -> str:
    if tier == "flex":
        return (
            f"Provider {provider} has no flex tier. Only OpenAI's own API is known to have one; if this server speaks "
            f"that API and has it too, set providers.{provider}.flex to true in config.yaml."
        )
    return (
        f"Provider {provider} has no batch tier. Only Anthropic's, OpenAI's and Azure OpenAI's own APIs are known to "
        f"have one; if this server has it too, set providers.{provider}.batch to true in config.yaml."
    )


class Providers:
    """The configured and built-in providers. Their clients belong to the loop that first calls them."""

    def __init__(self, settings: Mapping[str, ProviderSettings], mock: MockScript | None = None) -> None:
        built_in = {name: ProviderSettings(name, kind) for name, kind in BUILT_IN.items()}
        self._configured = {**built_in, **settings}
        self._settings = {name: environment.completed(entry) for name, entry in self._configured.items()}
        self._usable: set[str] = set()  # which need not be checked again at every call
        self._mock = mock or MockScript()
        self.listed_window = lru_cache(_MOST_MODELS)(self._listed_window)
        self._clients: dict[tuple[str, str], Provider] = {}

    def admit(self, endpoint: Endpoint | None, api_key: str | None = None) -> None:
        """Know an agent's own provider. Whoever wrote the agent chose its address, so it gets no other's key."""
        if endpoint and (api_key or endpoint.name not in self._settings):
            name, key = endpoint.name, (api_key or "").strip() or None
            self._settings[name] = ProviderSettings(name, endpoint.kind, key, endpoint.base_url)
            self._usable.discard(name)

    def override(self, name: str, api_key: str | None, base_url: str | None) -> None:
        """Use a caller's own key or address. The configured key and headers do not follow to a new address."""
        if name not in self._settings and (base_url or name == "openai-chat"):
            self._configured[name] = ProviderSettings(name, "openai-chat")
        entry = self._configured.get(name) or self.settings(name)
        if base_url:
            entry = ProviderSettings(
                name, entry.kind, base_url=base_url, classifications=entry.classifications
            )
        self._settings[name] = environment.completed(replace(entry, api_key=api_key, unusable=None))
        self._usable.discard(name)

    def knows(self, name: str) -> bool:
        return name in self._settings

    def speaks(self, name: str, wire: Wire) -> bool:
        """Whether this is a real provider that takes requests written for that API."""
        kind = self._settings[name].kind if self.knows(name) else "mock"
        return kind != "mock" and (kind == "anthropic") == (wire == "anthropic")

    def settings(self, name: str) -> ProviderSettings:
        """The provider's settings, with what the environment adds to them."""
        if name in self._settings:
            return self._settings[name]
        if name == "claude-code":
            raise Refused(
                "Fleet calls model APIs and cannot drive the claude-code provider. "
                "Use --provider anthropic, with ANTHROPIC_API_KEY set."
            )
        guess = did_you_mean(name, self._settings, quote="'")
        raise Refused(
            f"There is no provider {name!r}.{guess} "
            f"Use one of {', '.join(sorted(self._settings))}, or add it under `providers` in config.yaml."
        )

    def require(self, name: str) -> None:
        """Refuse a provider that no call could succeed with."""
        if name not in self._usable and (problem := environment.problem(self.settings(name))):
            raise Refused(problem)
        self._usable.add(name)

    def problems(self) -> dict[str, str]:
        """Why each provider that cannot be used here cannot."""
        found = {name: environment.problem(entry) for name, entry in self._settings.items()}
        return {name: problem for name, problem in found.items() if problem}

    def get(self, name: str, wire: Wire | None = None) -> Provider:
        """The provider's client; with `wire`, one that takes verbatim requests of that protocol."""
        settings = self.settings(name)
        kind = settings.kind if wire is None or settings.kind == "mock" else wire
        if client := self._clients.get((name, kind)):
            return client
        self.require(name)
        if wire and kind != "mock" and not self.speaks(name, wire):
            raise Refused(
                f"A request written for the {kind} API cannot go to provider {name}, which speaks "
                f"{settings.kind}. Use --provider {'anthropic' if kind == 'anthropic' else 'openai'}."
            )
        client = self._clients[name, kind] = self._open(replace(settings, kind=kind))
        return client

    def tiers(self) -> dict[str, tuple[Tier, ...]]:
        """Those that each usable provider offers."""
        return {entry.name: entry.tiers for entry in self._usable_settings()}

    def batch_settings(self) -> list[BatchSettings]:
        """Those that are configured."""
        return [entry.batch for entry in self._settings.values() if entry.batch]

    def batch_api(self, name: str, wire: Wire) -> "BatchApi":
        return cast("RemoteProvider", self.get(name, wire)).batch_api()

    def preload(self, names: Iterable[str]) -> None:
        """Import the SDKs and load certificates now, which would otherwise stall the loop for a second."""
        for name in names:
            with suppress(Refused):  # it is reported to the first run that needs it
                self.get(name)

    def identities(self) -> dict[str, str]:
        """For each usable provider, a secret text that changes with its key or its address."""
        return {
            each.name: repr((each.base_url, each.profile, each.project, each.api_key, each.credentials()))
            for each in self._usable_settings()
        }

    def addresses(self) -> dict[str, str]:
        """Of the providers that have one. An address may hold a password."""
        return {name: settings.address for name, settings in self._settings.items() if settings.address}

    def secret_values(self) -> list[str]:
        own = [text for entry in self._settings.values() for text in entry.credentials()]
        return list(dict.fromkeys([*own, *environment.secret_values()]))

    async def aclose(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].aclose()

    def _usable_settings(self) -> list[ProviderSettings]:
        return [entry for entry in self._settings.values() if not environment.problem(entry)]

    def _listed_window(self, route: Route) -> int | None:
        """The model's context window in tokens, if the price list has it."""
        settings = self.settings(route.provider)
        listed = None if settings.kind == "mock" else price_list.find(route, settings)
        return listed.model.context_window if listed else None

    def _open(self, settings: ProviderSettings) -> Provider:
        if settings.kind == "mock":
            return MockProvider(self._mock)
        from fleet.providers.api_call import RemoteProvider

        return RemoteProvider(settings)

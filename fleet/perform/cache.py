"""Answers a request from the reply that the same tenant's identical one was given."""

from dataclasses import replace

from fleet.core.events import ModelAnswered, ModelCalled
from fleet.core.state import TurnState
from fleet.core.usage import Usage
from fleet.core.values import to_json
from fleet.perform.context import Context
from fleet.providers.protocol import ModelRequest
from fleet.providers.settings import ProviderSettings, is_credential
from fleet.providers.translation import request_body, wire_for


def cache_key(context: Context[TurnState], settings: ProviderSettings, request: ModelRequest) -> str | None:
    """It stands for all that the provider is sent, whatever the tier. None if the run uses no cache."""
    if not context.run.pricing.cache:
        return None
    body = request_body(wire_for(settings), replace(request, tier="standard"), frozenset(), stream=False)
    # A gateway may choose its model by a header.
    headers = sorted(pair for pair in settings.headers.items() if not is_credential(pair[0]))
    # Fleet applies stop sequences and schemas itself where a wire has no field for them.
    asked = [body, request.stop, request.output_schema]
    provider = [settings.name, settings.address, settings.kind, headers]
    return context.host.cache_key(to_json([context.run.job.tenant, *provider, *asked]).encode())


def may_be_served(run: TurnState, key: str) -> bool:
    """Work that is being done again wants a new reply."""
    return key not in run.answered_keys and not run.lineage.briefing.group_feedback


def served(request: ModelRequest, key: str, earlier: ModelAnswered) -> tuple[ModelCalled, ModelAnswered]:
    """A step like any other, which used no tokens and cost nothing."""
    saved_nanos = (earlier.usage.cost_nanos or 0) + earlier.saved_nanos
    return ModelCalled(request.route, 0, 0, cache_key=key), replace(
        earlier, usage=Usage(), estimated=False, first_token_ms=None, saved_nanos=saved_nanos, cached=True
    )

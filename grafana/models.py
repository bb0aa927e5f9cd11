"""The dashboard of models and tools: the speed and faults of each."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.panels import board, graph
from grafana.queries import MODEL_CALLS, TOKENS, TOOL_CALLS, gauge, p95, rate, rates, shares


def dashboard() -> Dashboard:
    read, sent = f'{TOKENS}{{kind="cache_read"}}', f'{TOKENS}{{kind!="output"}}'
    throttled = f'{MODEL_CALLS}{{outcome="throttled"}}'
    tool_failed = f'{TOOL_CALLS}{{outcome!~"ok|recalled"}}'
    models = [
        graph("Model calls", "By model and outcome.", "ops", rates(MODEL_CALLS, "model, outcome")),
        graph(
            "Model time, p95",
            "The dots lead to traces.",
            "s",
            p95("fleet_model_call_duration_seconds", "model"),
        ),
        graph(
            "Time to first token, p95",
            "Only for replies that someone follows, since no other is passed on as it is written.",
            "s",
            p95("fleet_first_token_seconds", "model"),
        ),
        graph(
            "Tokens a minute",
            "Each token is under one kind, so `input` leaves out the cache's.",
            "short",
            {"{{kind}}": f"60 * {rate(TOKENS, 'kind')}"},
            span=6,
        ),
        graph(
            "Cache hits",
            "The share of input tokens that were read from the provider's cache.",
            "percentunit",
            shares(read, sent, "model"),
            span=6,
        ),
        graph(
            "Throttled",
            "The share of calls refused for a rate limit. Set the provider's rpm and tpm to avoid them.",
            "percentunit",
            shares(throttled, MODEL_CALLS, "provider"),
            span=6,
        ),
        graph(
            "Providers paused and routes down",
            "A bad key or a lack of credit pauses a provider, and an outage takes a route down. Their runs wait.",
            "short",
            {"paused": gauge("fleet_providers_paused"), "down": gauge("fleet_routes_down")},
            span=6,
        ),
        graph(
            "At the batch tier",
            "Calls that a provider has in its batches, and its batches that have not ended after 20 hours.",
            "short",
            {
                "calls": gauge("fleet_provider_batch_calls"),
                "late batches": gauge("fleet_provider_batches_late"),
            },
            span=24,
        ),
    ]
    tools = [
        graph(
            "Tool calls",
            "Names that a model made up are counted as *unknown.",
            "ops",
            rates(TOOL_CALLS, "tool"),
        ),
        graph(
            "Tool failures",
            "The share of calls that failed, were refused, were put off or were cut short.",
            "percentunit",
            shares(tool_failed, TOOL_CALLS, "tool"),
        ),
        graph(
            "Tool time, p95",
            "Reads that run together all take as long as the slowest.",
            "s",
            p95("fleet_tool_call_duration_seconds", "tool"),
        ),
    ]
    guards = [
        graph(
            "Nudges",
            "Times that a rule sent a model back to work.",
            "ops",
            rates("fleet_nudges_total", "rule"),
        ),
        graph(
            "Masked values",
            "Personal values detected on their way to a model.",
            "ops",
            rates("fleet_masked_values_total", "kind"),
        ),
        graph(
            "Signs of injection",
            "External content that read like orders to the model.",
            "ops",
            rates("fleet_injection_signs_total", "kind"),
        ),
    ]
    rows = {"Models": models, "Tools": tools, "Guards": guards}
    return board(
        "fleet-models", "Fleet: models and tools", "The speed and faults of each model and tool.", rows
    )

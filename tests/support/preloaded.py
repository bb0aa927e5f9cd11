"""What the server in launching.py imports before it forks."""

import gc
from importlib import import_module

from fleet.cli.app import COMMANDS

_LIBRARIES = (
    *("anthropic", "anthropic.resources.messages", "openai.resources.chat", "openai.resources.responses"),
    *("openai.resources.batches", "openai.resources.files", "httpcore2", "genai_prices.data"),
    *("celery.apps.worker", "celery.bin.worker", "celery.worker.consumer", "kombu.transport.redis"),
    *("sqlalchemy.dialects.sqlite", "sqlalchemy.dialects.postgresql", "uvicorn", "pytest"),
    *("alembic.command", "psycopg", "opentelemetry.exporter.otlp.proto.http.trace_exporter"),
)
_FLEET = (
    *(f"fleet.cli.{module}" for panel in COMMANDS.values() for module, _ in panel.values()),
    *("fleet_tasks.worker", "fleet.api.app", "fleet.console.app", "fleet.privacy.patterns.scanner"),
    *("fleet.providers.api_call", "fleet.history.archive", "tests.support.launching"),
)

gc.disable()
for name in (*_LIBRARIES, *_FLEET):
    import_module(name)
gc.freeze()
gc.enable()

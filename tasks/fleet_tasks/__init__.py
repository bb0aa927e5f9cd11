"""The Celery app of a Fleet worker: `celery -A fleet_tasks worker`, which is what `fleet worker` runs."""

from fleet_tasks.application import app

__all__ = ["app"]

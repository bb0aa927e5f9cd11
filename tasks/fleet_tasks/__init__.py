"""The Celery app of a Fleet worker: `fleet worker` runs it, and so can `celery -A fleet_tasks worker`.

The app is made at first use, since it becomes the process's current one, and `guest` runs in users' programs.
"""


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module 'fleet_tasks' has no attribute {name!r}")
    from fleet_tasks.application import app

    return app

"""The Celery app of a Fleet worker."""

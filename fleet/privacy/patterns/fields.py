"""Values that are personal because of their label."""

from fleet.privacy.spans import Span


def labelled(key: str, value: str) -> Span | None:
    return Span(0, len(value), "PHONE") if key == "phone" and value else None

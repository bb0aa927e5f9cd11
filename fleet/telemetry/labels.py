"""Label values that users or models choose, kept to a number that Prometheus can hold."""

# No tenant, queue or tool can have a name that starts with a star.
OTHER = "*other"
UNKNOWN_TOOL = "*unknown"
_LONGEST = 200


class Bounded:
    """The first `most` values stand for themselves, and all later ones are OTHER."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._known: dict[str, str] = {}

    def __call__(self, value: str) -> str:
        if label := self._known.get(value):
            return label
        if len(self._known) >= self._most:
            return self._known.setdefault(OTHER, OTHER)
        return self._known.setdefault(value, value[:_LONGEST])

    @property
    def values(self) -> list[str]:
        return list(self._known.values())

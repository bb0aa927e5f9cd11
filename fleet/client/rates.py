"""How fast the fleet is going, from overviews taken one after another."""

from collections import deque

from fleet.core.values import Json

_WINDOW_SECONDS = 30


class Rates:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, dict[str, Json]]] = deque()

    def add(self, at_seconds: float, overview: dict[str, Json]) -> dict[str, Json] | None:
        """The rates over the latest overviews, once there are two. Jobs are those of the batches listed."""
        self._samples.append((at_seconds, overview))
        while len(self._samples) > 2 and at_seconds - self._samples[0][0] > _WINDOW_SECONDS:
            self._samples.popleft()
        began, first = self._samples[0]
        if (seconds := at_seconds - began) <= 0:
            return None
        before = {batch["batch"]: batch for batch in first["batches"]}

        def gained(status: str) -> int:  # a retry or --fresh takes a count down
            return sum(
                max(0, b[status] - before.get(b["batch"], {}).get(status, 0)) for b in overview["batches"]
            )

        return {
            "seconds": seconds,
            "succeeded_per_second": gained("succeeded") / seconds,
            "failed_per_second": gained("failed") / seconds,
            "dollars_per_hour": max(0, overview["spent_today"] - first["spent_today"]) * 3600 / seconds,
            "queued_change_per_second": (overview["queued"] - first["queued"]) / seconds,
        }

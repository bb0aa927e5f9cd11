"""How fast the fleet is going, from overviews taken one after another."""

from collections import deque
from typing import Literal, TypedDict

from fleet.views.overview import Overview

_WINDOW_SECONDS = 30


class RateRow(TypedDict):
    seconds: float
    succeeded_per_second: float
    failed_per_second: float
    dollars_per_hour: float
    queued_change_per_second: float


class RateMeter:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, Overview]] = deque()

    def add(self, at_seconds: float, overview: Overview) -> RateRow | None:
        """The rates over the latest overviews, once there are two. Jobs are single, or of the batches listed."""
        self._samples.append((at_seconds, overview))
        while len(self._samples) > 2 and at_seconds - self._samples[0][0] > _WINDOW_SECONDS:
            self._samples.popleft()
        began, first = self._samples[0]
        if (seconds := at_seconds - began) <= 0:
            return None

        def gained(status: Literal["succeeded", "failed"]) -> int:  # a retry or --fresh takes a count down
            then = {batch["batch"]: batch[status] for batch in first["batches"]}
            singly = overview["single_jobs"].get(status, 0) - first["single_jobs"].get(status, 0)
            return singly + sum(max(0, b[status] - then.get(b["batch"], 0)) for b in overview["batches"])

        return {
            "seconds": seconds,
            "succeeded_per_second": gained("succeeded") / seconds,
            "failed_per_second": gained("failed") / seconds,
            "dollars_per_hour": max(0, overview["spent_today"] - first["spent_today"]) * 3600 / seconds,
            "queued_change_per_second": (overview["queued"] - first["queued"]) / seconds,
        }

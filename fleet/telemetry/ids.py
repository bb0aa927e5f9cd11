"""Trace and span ids. They follow from a run's id, so every process arrives at the same ones."""

import re
from hashlib import blake2b
from typing import NamedTuple

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)


class Trace(NamedTuple):
    id: bytes
    submitter: bytes = b""  # the span that the tree's root hangs under
    sampled: bool | None = None  # the submitter's choice


def trace_of(run_id: str, traceparent: str | None) -> Trace:
    """The submitter's trace, or else one of the tree's own. A malformed `traceparent` counts as none."""
    if given := _TRACEPARENT.fullmatch(traceparent.strip()) if traceparent else None:
        return Trace(bytes.fromhex(given[1]), bytes.fromhex(given[2]), bool(int(given[3], 16) & 1))
    return Trace(blake2b(run_id.partition(".")[0].encode(), digest_size=16).digest())


def trace_id(run_id: str, traceparent: str | None) -> str:
    return trace_of(run_id, traceparent).id.hex()


def span_id(run_id: str, position: int) -> bytes:
    """Of the span that begins at that position of the run's journal."""
    return blake2b(f"{run_id}|{position}".encode(), digest_size=8).digest()

"""Puts jobs in. A run's id stands for its job, so sending one twice adds nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from shlex import quote

from fleet.core.plans import Agent, Plan
from fleet.core.values import Json
from fleet.errors import Conflict, OverCapacity
from fleet.store import keys
from fleet.store.connection import Store

REFUSE_AT = 0.8  # of maxmemory
_FULL_AT = 0.95
_GROWTH_BYTES = 2048  # what a small job's journal gains by running


@dataclass(frozen=True, slots=True)
class Submission:
    """One pass over a batch's file."""

    batch: str
    id: str
    salt: str  # goes into the ids of the batch's runs


def first_need(plan: Plan) -> str:
    """The lane that a new run joins."""
    return f"model:{plan.routes[0]}" if isinstance(plan, Agent) and plan.routes else ""


async def open_submission(
    store: Store,
    batch: str,
    submission_id: str,
    *,
    total: int,
    fingerprints: Mapping[str, str],
    fresh: bool,
    resumes: bool,
    cap_nanos: int | None,
) -> Submission:
    request = {
        "total": total,
        "fingerprints": fingerprints,
        "fresh": fresh,
        "resumes": resumes,
        "cap": cap_nanos,
    }
    answer, _ = await store.call("edit_batch", {"batch": batch, "submission": submission_id, **request})
    return Submission(batch, submission_id, answer["salt"])


async def close_submission(store: Store, submission: Submission) -> None:
    await store.call("edit_batch", {"batch": submission.batch, "submission": submission.id})


async def submit_chunk(
    store: Store,
    jobs: Sequence[Mapping[str, Json]],
    entries: Sequence[bytes],
    submission: Submission | None = None,
    offset: int = 0,
) -> int:
    """Returns how many were new.

    A job has id, tenant, queue and need, and may have session, body, definition, numbered and invalid.
    `entries` has each job's first event, and for an invalid one its last too.
    """
    no_room = await lack_of_room(store, len(jobs), sum(map(len, entries)))
    request: dict[str, Json] = {"jobs": jobs, "no_room": no_room is not None}
    if submission:
        request |= {"batch": submission.batch, "submission": submission.id, "offset": offset}
    answer, _ = await store.call("submit", request, entries)
    match answer.get("refused"):
        case None:
            return int(answer["added"])
        case "conflict":
            raise Conflict(
                f"That idempotency key was already used for a different job, run {answer['run']}. "
                "Send the same job again, or use a new key."
            )
        case "overtaken":
            raise Conflict("Another submission to this batch has begun, and takes this one's place.")
        case "max_queued":
            raise OverCapacity(
                queue_is_full(answer["tenant"], answer["most"], answer["queued"], answer["count"])
            )
        case _:
            raise OverCapacity(no_room)


def queue_is_full(tenant: str, most: int, queued: int, count: int) -> str:
    return (
        f"Tenant {tenant} may have {most:,} jobs queued and has {queued:,}, so {count:,} more do not fit. "
        f"Wait for some to finish, or raise the limit: fleet tenant set {quote(tenant)} --max-queued {queued + count}"
    )


async def lack_of_room(store: Store, jobs: int, payload_bytes: int) -> str | None:
    """Why Redis should not take these jobs. Room is kept for those that it has accepted to finish in."""
    memory, queued = await store.do_all([("INFO", "memory"), ("HGET", keys.COUNTS, "queued:")])
    limit = memory["maxmemory"]
    if not limit:
        return None
    used = memory["used_memory"] - memory.get("mem_not_counted_for_evict", 0)
    arriving, growth = payload_bytes + 1024 * jobs, _GROWTH_BYTES * (int(queued or 0) + jobs)
    if used + arriving <= REFUSE_AT * limit and used + arriving + growth <= _FULL_AT * limit:
        return None
    return (
        f"Redis has no room for {jobs:,} more job(s): it uses {used / 1e6:,.0f} MB of its {limit / 1e6:,.0f} MB, "
        f"and they and those queued need about {(arriving + growth) / 1e6:,.0f} MB more. New work is refused at "
        f"{REFUSE_AT:.0%}, so that accepted work can finish. Raise maxmemory, or submit fewer rows with --limit."
    )


async def which_exist(store: Store, run_ids: Sequence[str]) -> list[bool]:
    return [
        bool(found) for found in await store.do_all([("EXISTS", keys.RUN + run_id) for run_id in run_ids])
    ]

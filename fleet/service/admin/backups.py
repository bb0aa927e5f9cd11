"""Backs a fleet up, restores it, and says which effects the time between may have had."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

from fleet.core.events import Submitted
from fleet.core.lineage import parent_id
from fleet.core.plans import Definition
from fleet.core.state import RunState, SteppedState
from fleet.errors import Refused
from fleet.history.archive import is_archive
from fleet.service import trail
from fleet.service.caller import Caller, Fleet
from fleet.settings import Settings
from fleet.store import backup, journals, keys, resealing, restoring, runs
from fleet.store.codec import Unreadable
from fleet.store.connection import Store
from fleet.store.definitions import Definitions
from fleet.store.embedded import has_data
from fleet.store.keyspace import scan
from fleet.store.location import locate
from fleet.views.recovery import BackedUp, DoubtfulCall, DoubtfulJobs, Restored
from fleet.views.wording import utc_time


async def back_up(caller: Caller, path: Path) -> BackedUp:
    caller.require_operator("back the fleet up")
    with _explaining(path):
        await _require_worth_writing(caller, path)
        taken_ms, in_redis, in_history = await backup.back_up(caller.store, path)
    return BackedUp(
        taken_at=utc_time(taken_ms),
        runs_in_redis=in_redis,
        runs_in_history=in_history,
        keys=_where_the_keys_are(caller.fleet),
    )


async def _require_worth_writing(caller: Caller, path: Path) -> None:
    """A scheduled backup that has lost its settings, or its Redis's data, must not pass for a good one."""
    project = caller.fleet.settings.project
    if caller.fleet.is_embedded and not has_data(project):
        raise Refused(
            f"There is no fleet to back up: FLEET_REDIS_URL is not set, and {project} has no data in .fleet.",
            "Set it, or run this in the project's folder.",
        )
    if not path.exists():
        return
    if not is_archive(path):
        raise Refused(f"{path} is not a backup, so it was not replaced.", "Choose another name.")
    if await backup.is_of_another_fleet(caller.store, path):
        raise Refused(
            f"{path} is a backup of another fleet, or of this one before its Redis was emptied, so it is kept.",
            "Choose another name, or bring that fleet back with: fleet restore",
        )


def _where_the_keys_are(fleet: Fleet) -> list[str]:
    places = {"FLEET_SECRET_KEY": bool(fleet.settings.secret_keys), ".fleet/key": fleet.is_embedded}
    return [place for place, is_used in places.items() if is_used]


async def restore(settings: Settings, path: Path | None, say: Callable[[str], None]) -> Restored:
    """It has no caller, since there is no fleet yet. With no `path`, Redis was loaded by other means."""
    if path:
        _require_backup(path)
    async with AsyncExitStack() as closing:
        location = await asyncio.to_thread(closing.enter_context, locate(settings, say))
        store = Store(location.url, location.secret_keys, location.history_url)
        closing.push_async_callback(store.aclose)
        taken_ms = await restoring.restore(store, path) if path else None
        await store.open()
        if not path:
            await restoring.require_no_workers(store)
            await restoring.pause_all(store)
        await restoring.note_time(store)
        return await _what_may_have_run(store, taken_ms)


async def resume_restored(caller: Caller) -> list[str]:
    """Returns the tenants that go on."""
    caller.require_operator("resume a restored fleet")
    await trail.record(caller, "resume restored")
    return await restoring.resume_all(caller.store)


def _require_backup(path: Path) -> None:
    with _explaining(path), path.open("rb") as file:
        if file.read(6).startswith((b"REDIS", b"VALKEY")):
            raise Refused(
                f"{path} is Redis's own snapshot, which only Redis can load. Start it on that file with "
                "`appendonly no`, set `appendonly yes`, and then run: fleet restore --loaded"
            )
        if not is_archive(path):
            raise Refused(f"{path} is not a file that `fleet backup` wrote.")


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(f"Cannot use {path}: {error.strerror}.") from None


async def _what_may_have_run(store: Store, taken_ms: int | None) -> Restored:
    definitions, seen, open_jobs = Definitions(store), set[str](), 0
    calls, groups = list[DoubtfulCall](), Counter[tuple[str, str, str, str]]()
    async for names in scan(store, keys.RUN):
        run_ids = [name.decode().removeprefix(keys.RUN) for name in names]
        unfinished = [r.id for r in await runs.read_records(store, run_ids) if not r.finished]
        for record, payloads in await runs.read_with_entries(store, sorted({*unfinished} - seen), 2):
            if record is None:
                continue
            seen.add(record.id)
            open_jobs += not parent_id(record.id)
            with suppress(Unreadable):  # no worker with these keys can run it either
                submitted = cast(Submitted, store.codec.decode_entry(payloads[1]).event)
                await definitions.get(submitted.definition)
                if not parent_id(record.id):
                    target = str(submitted.job.target)
                    groups[record.tenant, record.batch or "", target, submitted.definition] += 1
                if record.claimed:
                    journal = await journals.read_journal(store, record.id)
                    calls += _unfinished_writes(await definitions.fold(record.id, journal))
    jobs = [
        DoubtfulJobs(tenant=tenant, batch=batch or None, target=target, tools=tools, jobs=count)
        for (tenant, batch, target, digest), count in sorted(groups.items())
        if (tools := _tools_that_write(await definitions.get(digest)))
    ]
    return Restored(
        taken_at=utc_time(taken_ms) if taken_ms else None,
        open_jobs=open_jobs,
        calls=sorted(calls, key=lambda call: call["id"]),
        jobs=jobs,
        missing_keys=await resealing.missing_keys(store),
    )


def _unfinished_writes(run: RunState) -> Iterator[DoubtfulCall]:
    for call in run.attempt.open_round if isinstance(run, SteppedState) and run.attempt else ():
        if call.answer is None and not call.delegated and call.spec and call.spec.kind != "read":
            state = "waiting for a person" if call.question else "running" if call.started_ms else "next"
            yield DoubtfulCall(
                id=f"{run.id}:{call.number}", tenant=run.job.tenant, tool=call.spec.name, state=state
            )


def _tools_that_write(definition: Definition) -> list[str]:
    tools = {spec.name for plan in definition.plans for spec in plan.tools if spec.kind != "read"}
    return sorted(tools | {script.script for script in definition.scripts.values()})

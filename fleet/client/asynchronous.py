"""`fleet.AsyncClient`."""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Protocol, Self, Unpack

from fleet.client.direct import Direct
from fleet.client.rows import job_rows
from fleet.core.jobs import Result
from fleet.core.values import Json
from fleet.errors import FleetError, Refused
from fleet.jobs.checking import from_python
from fleet.service.batches.submitter import as_async_iterator
from fleet.service.caller import connect, local_user
from fleet.service.progress import UNSERVED
from fleet.service.submitting.options import BatchOptions, JobOptions, Overrides, declared_in
from fleet.settings import Settings
from fleet.telemetry.ids import trace_of
from fleet.toolkit.trace_context import current_traceparent
from fleet.views.batches import BatchStatus
from fleet.views.comparison import DIFFERING_ROWS, Comparison
from fleet.views.decisions import Waiting
from fleet.views.events import RunEvent, TranscriptMessage
from fleet.views.pages import items_of
from fleet.views.runs import TREE_SIZE, Control, ListedRun, PythonFilters, RunTree
from fleet.views.tenants import Spend

if TYPE_CHECKING:
    from fleet.client.remote import Remote

NOT_GIVEN: Final[Json] = object()
_LOOK_SECONDS = 5
_NOBODY_RUNS_IT = (
    "Batch %s is waiting. %s\nIts jobs stay queued for the next worker, even that of a later `fleet run`, "
    "unless you cancel them. fleet.map brings a worker of its own."
)
_log = logging.getLogger("fleet.client")


class HasId(Protocol):
    """A `Run` or an `AsyncRun`."""

    id: str


class AsyncRun:
    """A handle on a run. It holds only the id, so `client.get(id)` gives an equal one in any process."""

    def __init__(self, client: "AsyncClient", run_id: str) -> None:
        self.id = run_id
        self._client, self._backend = client, client._backend

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def status(self) -> Result:
        """Where it stands now."""
        return await (await self._backend()).run_result(self.id, wait=False)

    async def result(self, timeout: float | None = None) -> Result:
        """Wait for its end. A failure is a result; a timeout raises TimeoutError and cancels nothing."""
        backend = await self._backend()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await backend.run_result(self.id, wait=True)
        if (result := await self.status()).finished:
            return result
        state = " ".join(filter(None, (f"{result.stop_reason or result.status}.", result.error)))
        raise TimeoutError(f"Run {self.id} did not end in {timeout:g} s, and goes on. It is {state}")

    async def events(self, after: int = -1, *, tree: bool = False) -> AsyncIterator[RunEvent]:
        """Its steps from the first, or past position `after`, and its text as it is written, until it ends.

        With `tree`, its steps and all its descendants' from the first, and no text between them.
        """
        if tree and after >= 0:
            raise Refused("A position is that of one run, so `after` cannot go with `tree`.")
        backend = await self._backend()
        async for event in backend.follow_tree(self.id) if tree else backend.follow_events(self.id, after):
            yield event

    async def steps(self) -> list[RunEvent]:
        """What has happened so far."""
        return await (await self._backend()).read_events(self.id)

    async def tree(self, limit: int = TREE_SIZE) -> RunTree:
        """It and its descendants. Past `limit` of them, the rest are only counted, successes first."""
        return await (await self._backend()).read_tree(self.id, limit)

    async def transcript(self) -> list[TranscriptMessage]:
        """The messages of its latest attempt as the model saw them, and so masked if the run is."""
        return await (await self._backend()).read_transcript(self.id)

    async def artifact(self, path: str) -> bytes:
        """The content of one of its result's `artifacts`. A file that has changed since raises Conflict."""
        with await (await self._backend()).open_artifact(self.id, path) as file:
            return await asyncio.to_thread(file.read)

    async def send(self, text: str, *, idempotency_key: str | None = None) -> None:
        """Give it a message, which its model has before the next call. Once it has ended, this raises Conflict."""
        await self._client.send(self.id, text, idempotency_key=idempotency_key)

    async def cancel(self, *, now: bool = False) -> None:
        """Stop it and its descendants when their steps end, or with `now`, in mid-step."""
        await self._client.cancel(self.id, now=now)


class AsyncClient:
    """Submits jobs, follows them and controls them.

    With no `url` it uses FLEET_REDIS_URL, or else the project's embedded server. An http(s) `url`
    is a `fleet serve`, and needs an `api_key`. It connects at first use.
    """

    def __init__(
        self, url: str | None = None, *, api_key: str | None = None, project: Path | str | None = None
    ) -> None:
        if (url or "").startswith(("http://", "https://")) != (api_key is not None):
            raise Refused(
                "An http(s) url needs an api_key, and only such a url takes one. Get one: fleet tenant key NAME"
            )
        self._url, self._api_key = url, api_key
        self._settings = Settings.from_environment(project)
        self._names_project = bool(project or os.environ.get("FLEET_PROJECT"))
        self._opened: Direct | Remote | None = None
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._backend()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        backend, self._opened = self._opened, None
        if backend:
            await backend.aclose()

    async def submit(
        self,
        input: Json = None,
        *,
        idempotency_key: str | None = None,
        traceparent: str | None = None,
        **options: Unpack[JobOptions],
    ) -> AsyncRun:
        """Submit one job. The same key and job again give the same run; another job raises Conflict."""
        row = _given(options)
        overrides: Any = {name: row.pop(name) for name in Overrides.__annotations__ if name in row}
        if declared := declared_in(row):
            overrides[declared.kind], row[declared.kind] = declared, declared.name
        if input is not None or "messages" not in row:
            row["input"] = input
        backend, traceparent = await self._backend(), _well_formed(traceparent) or current_traceparent()
        accepted = await backend.submit(
            from_python(row), overrides, idempotency_key=idempotency_key, traceparent=traceparent
        )
        return AsyncRun(self, accepted.name)

    def get(self, run_id: str) -> AsyncRun:
        return AsyncRun(self, run_id)

    async def rework(self, run: str | HasId, feedback: str) -> AsyncRun:
        """Make the next revision of a finished turn, which is shown the last output and the feedback."""
        return AsyncRun(self, (await (await self._backend()).rework(_name_of(run), feedback)).name)

    async def submit_batch(
        self,
        rows: Iterable[Json] | AsyncIterable[Json],
        *,
        batch: str | None = None,
        **options: Unpack[BatchOptions],
    ) -> str:
        """Check and submit job rows or texts, and return the batch's name. Rows that it has are not run again."""
        name = batch or _new_batch_name()
        await (await self._backend()).submit_batch(name, _items_of(rows), _given(options))
        return name

    async def map(
        self,
        rows: Iterable[Json] | AsyncIterable[Json],
        *,
        batch: str | None = None,
        ordered: bool = True,
        **options: Unpack[BatchOptions],
    ) -> AsyncIterator[Result]:
        """Submit a batch and give one result for each row. Rows that only a person can move come as `waiting`."""
        name = await self._submit_staying(rows, batch, options)
        async for result in self.results(name, wait=True, ordered=ordered):
            yield result

    async def results(self, batch: str, *, wait: bool = False, ordered: bool = True) -> AsyncIterator[Result]:
        """One for each row: as it stands, or with `wait`, once it has finished."""
        backend = await self._backend()
        watcher = asyncio.create_task(self._say_if_unserved(batch)) if wait else None
        try:
            async for result in backend.batch_results(batch, wait=wait, ordered=ordered):
                yield result
        finally:
            if watcher:
                watcher.cancel()

    async def status(self, batch: str) -> BatchStatus:
        """A batch's counts and spend, as `fleet status BATCH --json` prints them."""
        return await (await self._backend()).batch_status(batch)

    async def compare(
        self,
        a: str | HasId,
        b: str | HasId,
        *,
        expect: str | None = None,
        field: str | None = None,
        limit: int = DIFFERING_ROWS,
    ) -> Comparison:
        """Two batches or two runs side by side, as `fleet compare --json` prints them."""
        backend = await self._backend()
        return await backend.compare(_name_of(a), _name_of(b), expect=expect, field=field, limit=limit)

    async def runs(
        self, *, limit: int | None = None, **filters: Unpack[PythonFilters]
    ) -> AsyncIterator[ListedRun]:
        """Single runs, newest first, and then the latest batches' rows. A search gives the latest first."""
        async for run in items_of(partial((await self._backend()).list_runs, _given(filters)), limit):
            yield run

    async def batches(self) -> AsyncIterator[BatchStatus]:
        """The status of each, the latest submitted first."""
        async for batch in items_of((await self._backend()).list_batches):
            yield batch

    async def cancel(
        self, name: str | HasId | None = None, *, now: bool = False, **filters: Unpack[PythonFilters]
    ) -> int:
        """Stop a run, a batch or what the filters pick, when their steps end or `now`. Returns how many."""
        return await self._control("cancel", name, filters, now=now)

    async def pause(self, name: str | HasId | None = None, **filters: Unpack[PythonFilters]) -> int:
        """Let them begin no more steps until they are resumed."""
        return await self._control("pause", name, filters)

    async def resume(self, name: str | HasId | None = None, **filters: Unpack[PythonFilters]) -> int:
        """Let paused runs go on."""
        return await self._control("resume", name, filters)

    async def retry(
        self,
        name: str | HasId | None = None,
        *,
        current: bool = False,
        again: bool = False,
        repeat_effects: bool = False,
        **filters: Unpack[PythonFilters],
    ) -> int:
        """Go on with failed or cancelled runs from their last good step, or with `again`, start finished ones over.

        With `current`, they go on under the project's definitions as they are now.
        If any that would start over has had an effect, Conflict is raised, unless `repeat_effects` is set.
        """
        return await self._control(
            "retry", name, filters, current=current, again=again, repeat_effects=repeat_effects
        )

    async def forget(self, name: str | HasId | None = None, **filters: Unpack[PythonFilters]) -> int:
        """Erase finished runs' content. If any has to stay, the rest are erased and Conflict is raised."""
        return await self._control("forget", name, filters)

    async def waiting(self) -> list[Waiting]:
        """The calls that wait for a person, oldest first."""
        return await (await self._backend()).waiting()

    async def approve(
        self,
        waiting_id: str,
        *,
        note: str | None = None,
        result: Json = NOT_GIVEN,
        arguments: Mapping[str, Json] | None = None,
    ) -> None:
        """Let the call run, with `arguments` in place of all its own if they are given. The model is told the note.

        For an unknown outcome this runs the call again, unless `result` says what happened.
        """
        recorded = None if result is NOT_GIVEN else (result,)
        await (await self._backend()).decide(
            waiting_id, approved=True, note=note, result=recorded, arguments=arguments
        )

    async def reject(self, waiting_id: str, *, note: str | None = None) -> None:
        """The model is told the note. For an unknown outcome, the run fails."""
        await (await self._backend()).decide(waiting_id, approved=False, note=note, result=None)

    async def answer(self, waiting_id: str, text: str) -> None:
        """Answer the question of an agent or a pipeline."""
        await (await self._backend()).answer(waiting_id, text)

    async def send(self, run: str | HasId, text: str, *, idempotency_key: str | None = None) -> None:
        """Give a turn that is under way a message. The same key and text again send nothing more."""
        await (await self._backend()).send(_name_of(run), text, idempotency_key=idempotency_key)

    async def usage(self, *, since: str | None = None, until: str | None = None) -> list[Spend]:
        """Spend by day, tenant and model, between UTC dates such as "2026-01-31"."""
        return await (await self._backend()).usage(since, until)

    async def _submit_staying(
        self, rows: Iterable[Json] | AsyncIterable[Json], batch: str | None, options: BatchOptions
    ) -> str:
        """Like `submit_batch`, but over Redis it waits while earlier rows make room for later ones."""
        name, backend = batch or _new_batch_name(), await self._backend()
        if not isinstance(backend, Direct):
            await backend.submit_batch(name, _items_of(rows), _given(options))
        elif feed := await backend.submit_batch(name, _items_of(rows), _given(options), stays=True):
            from fleet.client.display import Display, watch

            with closing(feed):
                await watch(backend, name, Display(0, draws=False), feed, until_fed=True)
        return name

    async def _say_if_unserved(self, batch: str) -> None:
        with suppress(FleetError):  # whoever waits for the results meets the same
            while self._opened:
                for message in (await self._opened.batch_status(batch))["messages"]:
                    if message.startswith(UNSERVED):
                        _log.warning(_NOBODY_RUNS_IT, batch, message)
                        return
                await asyncio.sleep(_LOOK_SECONDS)

    async def _control(
        self, action: Control, name: str | HasId | None, filters: PythonFilters, **how: bool
    ) -> int:
        if unset := [key for key, given in filters.items() if given is None]:
            raise Refused(f"The filter {unset[0]} is None. Leave it out if it is meant to pick everything.")
        named = None if name is None else _name_of(name)
        changed = await (await self._backend()).control(action, named, _given(filters), **how)
        for warning in changed["warnings"]:
            _log.warning("%s", warning)
        return changed["count"]

    async def _backend(self) -> "Direct | Remote":
        async with self._opening:
            if self._opened is None and self._url and self._api_key is not None:
                from fleet.client.remote import Remote

                self._opened = Remote(self._url, self._api_key)
            elif self._opened is None:
                settings = replace(self._settings, redis_url=self._url or self._settings.redis_url)
                fleet = await connect(settings, _log.warning)
                has_project = (self._names_project or fleet.is_embedded) and settings.project.is_dir()
                self._opened = Direct(fleet, local_user(), has_project=has_project)
            return self._opened


def _new_batch_name() -> str:
    return f"batch-{secrets.token_hex(4)}"


def _items_of(rows: Iterable[Json] | AsyncIterable[Json]) -> AsyncIterable[Json]:
    if isinstance(rows, AsyncIterable):
        return (from_python(row) async for row in rows)
    return as_async_iterator(job_rows(rows))


def _name_of(thing: str | HasId) -> str:
    """A result's own `id` is its job's, so its `run_id` comes first."""
    name = thing if isinstance(thing, str) else getattr(thing, "run_id", getattr(thing, "id", None))
    if isinstance(thing, Result) and name is None:
        raise Refused(f"Row {thing.id} was invalid, so its result names no run. Find the run with `runs`.")
    if not isinstance(name, str):
        raise Refused(
            f"Give a run, a run's id or a batch's name, not a value of type {type(thing).__name__}."
        )
    return name


def _well_formed(traceparent: str | None) -> str | None:
    """As W3C Trace Context has it, a malformed one counts as none, and a later version's extra fields are dropped."""
    if traceparent and trace_of("", traceparent).submitter:
        return "-".join(traceparent.strip().split("-")[:4])
    if traceparent:
        _log.warning("The traceparent is malformed, and is left out. Write 00-TRACE_ID-SPAN_ID-FLAGS in hex.")
    return None


def _given(options: Mapping[str, object]) -> Any:
    return {name: given for name, given in options.items() if given is not None}

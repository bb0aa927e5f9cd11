"""`fleet.map` and `fleet.amap`: a batch from its rows to its results in one call.

The batch is named for what runs it, which is how the same call finds its finished rows. With no shared
fleet its jobs go to a queue of that batch's own, served by a worker inside this process. So they meet
the caller's own tools and nobody else's, and when the call is interrupted or killed, nothing spends on them.
"""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from shlex import quote
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload
from weakref import WeakValueDictionary

from pydantic import BaseModel, ValidationError

from fleet.client.display import Display, spend, watch
from fleet.client.map_options import MapOptions, SortedOptions, sort_options, with_arguments_for_flags
from fleet.client.rows import batch_rows, frame_in
from fleet.collecting import seldom_collecting
from fleet.core.jobs import Job, Result
from fleet.core.plans import Definition, Pipeline, Plan, Stage, Target
from fleet.core.templates import placeholders
from fleet.core.values import Json, to_json
from fleet.errors import Conflict, FleetError, Refused
from fleet.files.reading import Row
from fleet.files.records import ReadOptions
from fleet.jobs.rows import RowDefaults
from fleet.portal import Portal
from fleet.project.declarations import Declaration
from fleet.project.outputs import complaints, parsed
from fleet.service.access import require_batch
from fleet.service.batches.feeding import Feed
from fleet.service.batches.submitter import Submitter, as_async_iterator
from fleet.service.caller import Caller, connect, local_user
from fleet.service.in_process_worker import InProcessWorker, first_to_end
from fleet.service.progress import batch_progress
from fleet.service.results import results_with_inputs
from fleet.service.submitting.options import declared_in
from fleet.settings import Settings
from fleet.views.batches import Accepted
from fleet.views.terminal import say
from fleet.views.wording import counted, unconfirmed_spend

if TYPE_CHECKING:
    from narwhals.stable.v2.typing import IntoDataFrame

    from fleet.files.frames import Frame

FrameT = TypeVar("FrameT", bound="IntoDataFrame")

_SLOTS = 100
_LINE_SECONDS = 10
_log = logging.getLogger("fleet.client")
_batch_locks: WeakValueDictionary[tuple[Path, str], threading.Semaphore] = WeakValueDictionary()
_batch_locks_guard = threading.Lock()


@overload
def map(data: FrameT, /, **options: Unpack[MapOptions]) -> FrameT: ...
@overload
def map(data: Iterable[Json] | Path | str, /, **options: Unpack[MapOptions]) -> list[Result]: ...
def map(data: Any, /, **options: Unpack[MapOptions]) -> Any:
    """Run a job for each row, and wait for them all. Rows that the same call has finished are not run again.

    A frame comes back with the output's fields, `status`, `error`, `cost` and `run_id` after its own columns.
    A list or a path gives a list of `Result`. It needs no project and no worker.
    """
    with seldom_collecting(), closing(Portal()) as portal:
        return portal.call_to_its_end(_Map(data, options).run())


@overload
async def amap(data: FrameT, /, **options: Unpack[MapOptions]) -> FrameT: ...
@overload
async def amap(data: Iterable[Json] | Path | str, /, **options: Unpack[MapOptions]) -> list[Result]: ...
async def amap(data: Any, /, **options: Unpack[MapOptions]) -> Any:
    """`fleet.map`, for `await`. Cancelling it is an interrupt."""
    with seldom_collecting():
        return await _Map(data, options).run()


class _Map:
    def __init__(self, data: Any, given: MapOptions) -> None:
        self._options: SortedOptions = sort_options(given)
        self._frame: Frame | None = frame_in(data)
        if self._frame is not None and self._options.batch.get("samples", 1) > 1:
            raise Refused("A frame has one result for each row. For `samples`, give a list of its rows.")
        self._path = Path(data).absolute() if isinstance(data, str | os.PathLike) else None
        if isinstance(data, AsyncIterator) or not (
            self._path or isinstance(data, Iterable) or self._frame is not None
        ):
            raise Refused(f"fleet.map takes a frame, a list or a path, and not a {type(data).__name__}.")
        # A generator is drawn here, on the caller's thread, where a database cursor works.
        self._data = list(data) if hasattr(data, "__next__") else data
        self._declared = declared_in(self._options.batch)
        self._model = _output_class(self._declared)
        self._say = say if self._options.call.get("progress", True) else lambda _: None
        self._worker: InProcessWorker | None = None
        self._last_said = monotonic()

    async def run(self) -> Any:
        settings = Settings.from_environment(self._options.call.get("project"))
        if not settings.project.is_dir():
            raise Refused(f"There is no folder {settings.project}. Point `project` at one that exists.")
        fleet = await connect(settings, self._say)
        async with fleet.closing:
            # The queue is named for the batch, so the batch's name is worked out with a fixed queue in its place.
            caller = Caller(fleet, local_user(), own_queue="map" if fleet.is_embedded else None)
            name, schema = await self._identify(caller)
            caller = replace(caller, own_queue=caller.own_queue and f"map-{_digest(name)}")
            async with _one_at_a_time(settings.project, name):
                is_empty = self._path is None and len(self._data if self._frame is None else self._frame) == 0
                results = [] if is_empty else await self._results(caller, name)
        typed = [_checked(result, self._model) for result in results]
        results = [result for result, _ in typed]
        _warn_of_faults(name, results)
        if self._frame is None:
            return results
        from fleet.files.frame_columns import output_columns, result_columns

        outputs = output_columns([output for _, output in typed], self._model or schema)
        return self._frame.extended(outputs, result_columns(results))

    def _submitter(self, caller: Caller) -> Submitter:
        source = str(self._data) if self._path else "The rows"
        return Submitter(
            caller, self._options.batch, prompt=self._options.call.get("prompt"), source=source, stays=True
        )

    async def _identify(self, caller: Caller) -> tuple[str, Json]:
        """The batch's name, and the JSON Schema of its outputs if they have one."""
        submitter, definition, schema = self._submitter(caller), None, None
        defaults = submitter.defaults
        if defaults.target or "prompt" in self._options.call or "model" in self._options.batch:
            with _naming_arguments():
                resolved = await submitter.targets.resolve(Job("", None, target=defaults.target))
            contract = _answering(resolved.definition, resolved.target).contract
            definition, schema = resolved.hash, contract and contract.json_schema
        identity = [definition, str(defaults.target), defaults.tenant, defaults.anonymize, defaults.workspace]
        usual = f"map-{_digest(to_json([*identity, self._path and str(self._path)]))}"
        return self._options.call.get("batch", usual), schema

    async def _results(self, caller: Caller, name: str) -> list[Result]:
        submitter = self._submitter(caller)
        try:
            accepted = await self._submit(submitter, name)
            await self._wait(caller, accepted, submitter.feed)
        except asyncio.CancelledError:
            rest = (
                "Finishing the steps in flight."
                if caller.starts_worker
                else f"The fleet goes on with batch {name}."
            )
            self._say(f"Interrupted. {rest} The same call gives the finished rows and runs the rest.")
            raise
        finally:
            if submitter.feed:
                submitter.feed.close()
            if self._worker:
                await self._worker.stop()
        return await self._read(caller, accepted)

    async def _submit(self, submitter: Submitter, name: str) -> Accepted:
        accepted = await submitter.submit(
            name, as_async_iterator(self._rows(submitter.defaults)), self._say_submitted
        )
        known = accepted.rows - accepted.new
        earlier = f", {known:,} of them submitted before" if known else ""
        self._say(f"Batch {name} has {counted(accepted.rows, 'job')}{earlier}.")
        return accepted

    async def _wait(self, caller: Caller, accepted: Accepted, feed: Feed | None) -> None:
        """The worker starts only now. Any sooner, it could run rows that an earlier call left and this one drops."""
        progress = await batch_progress(caller, accepted.name)
        with closing(Display(progress.finished, draws=self._options.call.get("progress", True))) as display:
            waits = [watch(caller, accepted.name, display, feed)]
            if caller.own_queue and (feed or not progress.is_over):
                waits.append(self._serve(caller, caller.own_queue, accepted))
            (await first_to_end(*waits)).result()

    async def _serve(self, caller: Caller, queue: str, accepted: Accepted) -> None:
        """Ends only by raising what keeps the worker from running."""
        slots = self._options.call.get("concurrency", _SLOTS)
        providers = {route.provider for route in accepted.routes}
        self._worker = InProcessWorker(caller, self._declared, slots, [queue], providers)
        await self._worker.keep_alive()
        raise FleetError("The worker has stopped. The jobs stay queued, and the same call goes on with them.")

    def _rows(self, defaults: RowDefaults) -> Iterator[Row]:
        with _naming_arguments():
            options = ReadOptions(
                defaults,
                required_paths=tuple(placeholders(self._options.call.get("prompt"))),
                tell=lambda choice: _log.warning("%s: %s", self._data, with_arguments_for_flags(choice)),
                **self._options.reading,
            )
            for row in batch_rows(self._data, self._frame, options):
                yield replace(row, fault=with_arguments_for_flags(row.fault)) if row.fault else row
        self._last_said = monotonic()

    def _say_submitted(self, sent: int, total: int) -> None:
        if monotonic() - self._last_said > _LINE_SECONDS:
            self._last_said = monotonic()
            self._say(f"Submitted {sent:,} of {total:,} rows.")

    async def _read(self, caller: Caller, accepted: Accepted) -> list[Result]:
        name = accepted.name
        chunks = results_with_inputs(caller, name, with_input=False)
        results = [result async for chunk in chunks for result, _ in chunk]
        progress = await batch_progress(caller, name)
        if (await require_batch(caller, name)).edition != accepted.edition:
            raise Conflict(
                f"Another process submitted to batch {name} meanwhile, so its rows may no longer be these. "
                "Call again, which pays for no finished row, or give each caller a `batch` of its own."
            )
        share = f"{progress.status['succeeded']:,} of {counted(len(results), 'job')}"
        self._say(f"Batch {name}: {share} succeeded, {spend(progress)}.")
        if progress.status["unconfirmed"]:
            self._say(unconfirmed_spend(progress.status["unconfirmed"]))
        for message in progress.status["messages"]:
            _log.warning("%s", message)
        return results


@contextmanager
def _naming_arguments() -> Iterator[None]:
    """What reads files and freezes definitions names an option by its flag."""
    try:
        yield
    except Refused as refusal:
        raise type(refusal)(with_arguments_for_flags(str(refusal))) from None


@asynccontextmanager
async def _one_at_a_time(project: Path, batch: str) -> AsyncIterator[None]:
    """A batch has one list of rows, so this process's calls with one name go one after another."""
    with _batch_locks_guard:
        turn = _batch_locks.setdefault((project, batch), threading.Semaphore())
    while not turn.acquire(blocking=False):
        await asyncio.sleep(0.05)
    try:
        yield
    finally:
        turn.release()


def _answering(definition: Definition, target: Target) -> Plan:
    """The plan that gives the output: for a pipeline, its last stage's, if that always runs."""
    plan = definition.plan(target)
    last = plan.stages[-1] if isinstance(plan, Pipeline) and plan.stages else None
    return _answering(definition, last.target) if isinstance(last, Stage) and not last.condition else plan


def _output_class(declared: object) -> type[BaseModel] | None:
    """The Pydantic class of the plan that gives the output. No frozen definition holds it."""
    keys = declared.keys if isinstance(declared, Declaration) else declared
    if not isinstance(keys, Mapping) or keys.get("condition") or keys.get("contract"):
        return None
    if isinstance(declared, Declaration) and (stages := keys.get("stages")):
        return _output_class(stages[-1])
    output = keys.get("output")
    return output if isinstance(output, type) else _output_class(keys.get("agent"))


def _checked(result: Result, model: type[BaseModel] | None) -> tuple[Result, Any]:
    """With its output as a frame gets it. A class may refuse what its schema lets by, such as a 30th of February."""
    if not result.ok:
        return result, None
    try:
        return result, parsed(model, result.output) if model else result.output
    except ValidationError as error:
        fault = (
            f"The output does not fit {error.title} ({'; '.join(complaints(error))}). "
            f"To ask again, run `fleet retry {result.run_id} --again` and call again."
        )
        return replace(result, status="failed", stop_reason="invalid_output", error=fault), None


def _warn_of_faults(name: str, results: Sequence[Result]) -> None:
    if failed := [result for result in results if result.status == "failed"]:
        first, jobs = failed[0], counted(len(failed), "job")
        _log.warning("Batch %s: %s failed. The first is %s: %s", name, jobs, first.id, first.error)
    if cancelled := sum(result.status == "cancelled" for result in results):
        jobs = counted(cancelled, "cancelled job")
        _log.warning(
            "Batch %s has %s. To go on, run `fleet retry %s` and call again.", name, jobs, quote(name)
        )
    if doubtful := sum(result.ok and bool(result.tool_errors or result.warnings) for result in results):
        _log.warning("Batch %s: %s succeeded with a tool error or a warning.", name, counted(doubtful, "job"))


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]

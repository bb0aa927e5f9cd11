"""The definitions that runs were submitted under."""

from collections.abc import AsyncIterator
from typing import NamedTuple, cast

from fleet.core.events import Submitted
from fleet.core.plans import Definition, Pipeline, Plan, Shape, Stage, Target
from fleet.core.values import Json
from fleet.service.access import require_batch
from fleet.service.caller import Caller
from fleet.store.batches import batch_rows
from fleet.store.connection import Store
from fleet.store.definitions import hashes_in
from fleet.store.journals import Snapshot, read_journal, read_snapshots

_MOST_CHUNKS = 4  # of a batch's first rows, which stand for the rest


class Used(NamedTuple):
    target: Target
    definition: Definition
    hash: str

    @property
    def plan(self) -> Plan:
        return self.definition.plan(self.target)


async def submission_of(store: Store, run_id: str) -> Submitted | None:
    """A run's first event. None if the run has just expired."""
    journal = await read_journal(store, run_id, 0, 0)
    return cast(Submitted, journal[0].event) if journal else None


async def definition_of(caller: Caller, snapshot: Snapshot) -> Used | None:
    """None for a run that was invalid or has been forgotten."""
    if not (snapshot.is_readable and snapshot.result.definition):
        return None
    submitted = await submission_of(caller.store, snapshot.record.id)
    if not (submitted and (digest := submitted.definition) and submitted.job.target):
        return None
    if not digest.startswith(snapshot.result.definition):  # it was retried under another
        digest = hashes_in(await read_journal(caller.store, snapshot.record.id))[-1]
    return Used(submitted.job.target, await caller.fleet.definitions.get(digest), digest)


async def first_rows(caller: Caller, stored_name: str) -> AsyncIterator[Snapshot]:
    """With their jobs."""
    chunks = batch_rows(caller.store, stored_name)
    for _ in range(_MOST_CHUNKS):
        run_ids = [run_id for run_id, _ in await anext(chunks, [])]
        for snapshot in await read_snapshots(caller.store, run_ids, with_jobs=True):
            if snapshot:
                yield snapshot


async def definitions_in(caller: Caller, stored_name: str) -> list[Used]:
    """Those of a batch's first rows."""
    examples = {row.result.definition: row async for row in first_rows(caller, stored_name)}
    return [used for row in examples.values() if (used := await definition_of(caller, row))]


async def output_schema(caller: Caller, batch: str) -> Json:
    """The JSON Schema of a batch's outputs, if its rows have one contract."""
    used = await definitions_in(caller, (await require_batch(caller, batch)).name)
    schemas = [_schema_of(each.definition, each.plan) for each in used]
    return schemas[0] if schemas and schemas.count(schemas[0]) == len(schemas) else None


def _schema_of(definition: Definition, plan: Plan) -> Json:
    if isinstance(plan, Pipeline) and plan.stages and isinstance(last := plan.stages[-1], Stage):
        return _schema_of(definition, definition.plan(last.target))
    return plan.contract and (plan.contract.json_schema or _as_schema(plan.contract.shape))


def _as_schema(shape: Shape | None) -> Json:
    if shape is None:
        return None
    properties = {name: _as_schema(each) for name, each in shape.fields.items()}
    kind = shape.type or ("object" if properties else None)
    return {"type": kind, "properties": properties, "items": _as_schema(shape.items)}

"""Looks into one run: its transcript, its tree, or its whole story."""

from collections import Counter
from typing import Annotated

from pydantic import Field

from fleet.core.jobs import Result
from fleet.core.lineage import parent_id, root_id
from fleet.core.validation import checked
from fleet.service.access import require_run
from fleet.service.caller import Caller
from fleet.service.finding.listing import listed
from fleet.service.results import explained, run_result, run_snapshot
from fleet.service.used_definitions import submission_of
from fleet.store import journals, runs
from fleet.store.accounts import Terms
from fleet.store.connection import Store
from fleet.telemetry.ids import trace_id
from fleet.views.events import TranscriptMessage
from fleet.views.journal import EventReader
from fleet.views.runs import MAX_TREE_SIZE, RunTree
from fleet.views.story import Story, StoryLine, part_as_text, story_line

TreeSize = Annotated[int, Field(ge=0, le=MAX_TREE_SIZE)]

MOST_CHILDREN = 20  # of one run, in a story
_MOST_DESCENDANTS = 100


async def read_story(caller: Caller, run_id: str) -> Story:
    snapshot, result = await run_snapshot(caller, run_id, with_job=True), await run_result(caller, run_id)
    reader, lines = await _read_journal(caller, run_id)
    root = await run_snapshot(caller, root_id(run_id), with_job=True)
    transcript = []
    for message in reader.transcript:
        parts = message.portable().parts if message.role == "assistant" else message.parts
        text = "\n".join(part_as_text(reader, part) for part in parts)
        transcript.append((reader.shown(message), reader.secrets.text(text)))
    return Story(
        reader.secrets.json(listed(caller, snapshot, result).to_row()),
        parent_id(run_id),
        trace_id(run_id, root.job.traceparent if root.job else None),
        snapshot.record.forgotten,
        lines,
        transcript,
        await _tree(caller.store, run_id, result, _MOST_DESCENDANTS, MOST_CHILDREN),
    )


async def read_transcript(caller: Caller, run_id: str) -> list[TranscriptMessage]:
    """Of its latest attempt, as the model saw it. Only a turn that has begun has one."""
    await require_run(caller, run_id)
    reader, _ = await _read_journal(caller, run_id)
    return [reader.shown(message) for message in reader.transcript]


async def _read_journal(caller: Caller, run_id: str) -> tuple[EventReader, list[StoryLine]]:
    reader, lines = EventReader(run_id, await caller.secret_filter()), []
    for entry in await journals.read_journal(caller.store, run_id):
        lines.append(story_line(reader, entry.event, await reader.tell(caller.fleet.definitions.get, entry)))
    return reader, lines


async def read_tree(caller: Caller, run_id: str, limit: int) -> RunTree:
    """With at most `limit` descendants."""
    limit = checked(TreeSize, limit, "limit")
    return await _tree(caller.store, run_id, await run_result(caller, run_id), limit, limit)


async def _tree(store: Store, run_id: str, result: Result, most_in_all: int, most_children: int) -> RunTree:
    """Level by level. Where not all children fit, those that went wrong come first, and successes last."""
    branches = [await _branch(store, run_id, result)]
    for branch in branches:
        records = [
            record
            async for run_ids in runs.children_of(store, branch.run_id)
            for record in await runs.read_records(store, run_ids)
        ]
        room = min(most_children, most_in_all + 1 - len(branches))
        by_interest = sorted(records, key=lambda r: (r.status != "failed", r.status == "succeeded"))
        chosen = {record.id for record in by_interest[:room]}
        branch.children_omitted = dict(Counter(record.status for record in by_interest[room:]))
        found = await journals.read_snapshots(store, [r.id for r in records if r.id in chosen])
        snapshots = [snapshot for snapshot in found if snapshot]
        for snapshot, result in zip(snapshots, await explained(store, snapshots, Terms()), strict=True):
            branch.children.append(await _branch(store, snapshot.record.id, result))
        branches += branch.children
    return branches[0]


async def _branch(store: Store, run_id: str, result: Result) -> RunTree:
    submitted = await submission_of(store, run_id)
    target, stage = (submitted.job.target, submitted.lineage.stage) if submitted else (None, None)
    return RunTree(
        run_id, str(target) if target else None, stage, result.status, result.stop_reason, result.usage
    )

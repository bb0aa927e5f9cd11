"""The backend that talks to Redis: the service itself, with the program as its operator."""

from dataclasses import dataclass

from fleet.service import progress, results
from fleet.service.admin import spend
from fleet.service.batches import submitter
from fleet.service.caller import Caller
from fleet.service.controls import dispatch
from fleet.service.finding import listing
from fleet.service.inspecting import artifacts, comparing, events, story, tree_events
from fleet.service.people import decisions, messages, revisions
from fleet.service.submitting import one_job


@dataclass(frozen=True, slots=True)
class Direct(Caller):
    submit = one_job.submit
    rework = revisions.rework
    run_result = results.run_result
    read_events = events.read_events
    follow_events = events.follow_events
    follow_tree = tree_events.follow_tree
    read_tree = story.read_tree
    read_transcript = story.read_transcript
    open_artifact = artifacts.open_artifact
    list_runs = listing.list_runs
    submit_batch = submitter.submit_batch
    batch_status = progress.batch_status
    batch_results = results.batch_results
    list_batches = listing.list_batches
    compare = comparing.compare
    control = dispatch.control
    waiting = decisions.waiting
    decide = decisions.decide
    answer = decisions.answer
    send = messages.send
    usage = spend.usage

    async def aclose(self) -> None:
        await self.fleet.closing.aclose()

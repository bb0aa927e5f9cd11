"""What a pipeline does next, given how its children have ended."""

import pytest

from fleet.core import events as e
from fleet.core.actions import Finish, Pace, Park
from fleet.core.children import CHUNK
from fleet.core.limits import Limits
from fleet.core.plans import Group, Map, Pipeline, PipelineCall, Stage, Target
from fleet.core.state import COMPLETED
from tests.core.played import Played, cancelled, failed, succeeded

WAITS = Park("waiting_children")
LONG_ID = 10**21


def stage(name, **options):
    return Stage(name, Target("agent", "a"), **options)


def pipeline(*stages, input="go", **options):
    return Played(Pipeline("p", stages=stages, **options), input=input)


def spawned(played):
    return [child.submitted for child in played.spawn().children]


def stages(played):
    return [child.lineage.stage for child in spawned(played)]


def test_stages_run_in_order_each_briefed_on_the_one_before():
    played = pipeline(stage("one"), stage("two", include=("previous_stage_output",)))
    assert (stages(played), played.next()) == (["one"], WAITS)
    [second] = spawned(played.add(succeeded(1, "draft")))
    assert second.lineage.briefing.outputs == {"one": "draft"}
    assert played.add(succeeded(2, "final")).next() == Finish(COMPLETED, ("final",))


def test_a_failed_stage_ends_the_pipeline_for_its_reason_and_a_retry_repeats_only_it():
    played = pipeline(stage("one"), stage("two"))
    played.spawn()
    played.add(succeeded(1, "draft")).spawn()
    finish = played.add(failed(2, "max_steps")).next()
    assert (finish.ending.stop_reason, finish.output) == ("max_steps", ("draft",))
    assert played.retry().spawn().event == e.Respawned((2,))
    assert played.add(succeeded(2, "final")).next() == Finish(COMPLETED, ("final",))


@pytest.mark.parametrize(
    ("condition", "runs"),
    [
        ("stages.one.output.n > 2", True),
        ("stages.one.output.n > 3", False),
        ('stages.one.output.n == "3"', True),
        ('stages.one.output.n === "3"', False),
        ("stages.one.output.absent != 1", False),
        pytest.param(f"stages.one.output.list[{'9' * 5000}] != 1", False, id="endless index"),
        (f'input.id == "{LONG_ID}"', True),
        (f'input.id == "{LONG_ID + 1}"', False),
        (f"input.id < {LONG_ID + 1}", True),
    ],
)
def test_a_stage_runs_only_if_its_condition_holds(condition, runs):
    played = pipeline(stage("one"), stage("maybe", condition=condition), stage("last"), input={"id": LONG_ID})
    played.spawn()
    assert stages(played.add(succeeded(1, {"n": 3, "list": []}))) == ["maybe" if runs else "last"]


def test_a_rejection_sends_a_group_round_again_with_feedback_until_its_passes_run_out():
    played = pipeline(
        Group("g", (stage("write", include=("group_feedback",)), stage("check")), max_iterations=2)
    )
    played.spawn()
    played.add(succeeded(1)).spawn()
    [again] = spawned(played.add(failed(2, "output_rejected", "Too long.")))
    assert again.lineage.stage == "write" and "Too long." in again.lineage.briefing.group_feedback
    played.add(succeeded(3)).spawn()
    assert played.add(failed(4, "output_rejected")).next().ending.stop_reason == "output_rejected"
    assert played.retry().spawn().event == e.Respawned((4,))  # and not the first pass's


@pytest.mark.parametrize(("fail_fast", "on_failure"), [(True, "cancel_the_rest"), (False, None)])
def test_a_parallel_group_waits_for_all_and_blames_the_stage_that_failed(fail_fast, on_failure):
    played = pipeline(Group("g", (stage("left"), stage("right")), parallel=True, fail_fast=fail_fast))
    assert played.spawn().pace == Pace(on_failure=on_failure)
    assert played.add(failed(2)).next() == Park("waiting_children", fails_fast=fail_fast)
    assert played.add(cancelled(1)).next().ending.error.startswith("Stage right:")


def test_a_map_gives_each_item_a_child_and_keeps_their_order():
    entry = Map("m", "q", "input", input={"text": "{{index}}: {{item}}"}, fail_fast=False)
    played = pipeline(entry, input=["a", "b", "c"])
    assert [child.job.input["text"] for child in spawned(played)] == ["0: a", "1: b", "2: c"]
    finish = played.add(succeeded(3, "C"), failed(2), succeeded(1, "A")).next()
    assert (finish.ending, finish.output[0]["outputs"], finish.output[0]["failed"]) == (
        COMPLETED,
        ["A", "C"],
        1,
    )


def test_a_map_whose_items_all_fail_fails_even_without_fail_fast():
    played = pipeline(Map("m", "q", "input", fail_fast=False), input=[1, 2])
    played.spawn()
    assert played.add(failed(1), failed(2)).next().ending.status == "failed"


def test_a_map_that_fails_fast_spawns_no_more_and_a_retry_goes_on_to_the_rest():
    played = pipeline(Map("m", "q", "input", concurrency=4), input=list(range(CHUNK + 5)))
    assert played.spawn().pace == Pace(4, "launch_no_more")
    assert played.add(succeeded(1), failed(2)).next() == Park("waiting_children", fails_fast=True)
    assert "m, item 1:" in played.add(*map(cancelled, range(3, CHUNK + 1))).next().ending.error
    assert played.retry().spawn().event == e.Respawned(tuple(range(2, CHUNK + 1)))
    assert [child.job.input for child in spawned(played)] == list(range(CHUNK, CHUNK + 5))


@pytest.mark.parametrize(
    ("items", "limits", "error"),
    [
        ("text", {}, "needs a list"),
        ([1, 2], {"max_children": 1}, "max_children"),
        ([1], {"max_depth": 0}, "max_depth"),
    ],
)
def test_a_map_that_cannot_run_spawns_nothing_and_says_why(items, limits, error):
    assert error in pipeline(Map("m", "q", "input"), input=items, limits=Limits(**limits)).next().ending.error


def test_a_call_that_may_fail_lets_the_pipeline_go_on():
    played = pipeline(PipelineCall("optional", "q", continue_on_failure=True), stage("last"))
    played.spawn()
    assert stages(played.add(failed(1))) == ["last"]


def test_a_child_is_bound_by_its_pipelines_cap():
    [child] = spawned(pipeline(stage("one"), limits=Limits(max_cost_nanos=50)))
    assert [(cap.run_id, cap.nanos) for cap in child.lineage.caps] == [("r", 50)]

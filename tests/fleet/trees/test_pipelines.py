"""How a pipeline goes from stage to stage, on a real worker."""

import json
import threading

import pytest

from tests.support.redis_server import until
from tests.support.trees import REFUSED, calling, once, stage

VERDICT = {
    "rejection_detection": {"field": "status", "approved_values": ["approved"], "summary_field": "summary"}
}


def over_items(pipeline, **fields):
    return {"map": "each", "over": "input.items", "pipeline": pipeline, **fields}


def shout(seen):
    return REFUSED if seen.first_user.startswith("bad") else seen.first_user.upper()


def test_each_stage_is_told_what_it_includes_and_nothing_else(rig):
    rig.model("first", calling(("echo", {"text": "TOOL-1"})), tools=["echo"])
    rig.model("second", "OUT-2")
    for name in ("plain", "near", "all"):
        rig.model(name, f"OUT-{name}")
    rig.pipeline(
        "p",
        stage("first"),
        stage("second", "previous_stage_tool_results"),
        stage("near", "previous_stage_output", "previous_stage_tool_results"),
        stage("plain"),
        stage(
            "all",
            *("input", "all_stage_outputs", "all_stage_tool_results", "stage_name", "pipeline_start_context"),
        ),
        on_pipeline_start=[
            {"command": "echo STARTED", "inject_as": "greeting"},
            {"command": "echo broken >&2; exit 1", "inject_as": "weather"},
        ],
    )
    result = rig.run("INPUT", pipeline="p")

    assert (result.status, result.output) == ("succeeded", "OUT-all")
    assert result.warnings == ("The start-up command for weather failed: broken",)
    assert rig.prompts("second") == [
        '## Tool results of stage first\n<tool_result source="stage first">\necho: TOOL-1\n</tool_result>'
    ]
    assert rig.prompts("near") == ["## Output of stage second\nOUT-2"]
    assert rig.prompts("plain") == ["INPUT"]
    [prompt] = rig.prompts("all")
    assert [line.removeprefix("## ") for line in prompt.split("\n") if line.startswith("## ")] == [
        *(f"Output of stage {name}" for name in ("first", "second", "near", "plain")),
        *("This stage", "greeting", "Tool results of stage first", "Input"),
    ]
    assert "## greeting\nSTARTED" in prompt


def test_a_failed_stage_ends_the_pipeline_with_the_last_good_output(rig):
    rig.model("good", "kept")
    rig.model("bad", REFUSED)
    rig.pipeline("p", stage("good"), stage("bad"), stage("never", agent="good"))
    result = rig.run("x", pipeline="p")
    assert (result.status, result.output) == ("failed", "kept")
    assert result.error.startswith(f"Stage bad: Run {result.run_id}.2 failed")
    assert "No such luck." in result.error
    assert len(rig.seen_by("good")) == 1


def test_a_false_condition_or_a_missing_path_skips_the_entry(rig):
    conditions = {
        "loose": "input.n == '3'",
        "strict": "input.n === '3'",
        "greater": "stages.count.output.total > 4",
        "less": "stages.count.output.total <= 4",
        "missing": "input.absent != 1",
        "skipped": "stages.strict.output.a !== 1",
    }
    rig.model("count", '{"total": 5}')
    rig.model("named", "ran")
    rig.solo("child", "ran")
    rig.pipeline(
        "p",
        stage("count"),
        *(stage(name, "stage_name", agent="named", condition=text) for name, text in conditions.items()),
        over_items("child", condition="input.n < 3"),
        {"call": "child", "condition": "input.n >= 4"},
    )
    assert rig.run({"n": 3}, pipeline="p").ok
    assert [prompt.split()[-1] for prompt in rig.prompts("named")] == ["loose", "greater"]
    assert not rig.seen_by("child")


def drafting(rig, judge, **group):
    rig.define("contract", "verdict", post_validation=VERDICT)
    rig.model("plan", "THE-PLAN")
    rig.model("write", lambda _: f"draft {len(rig.seen_by('write'))}")
    rig.model("judge", judge)
    stages = [
        stage("write", "previous_stage_output", "group_feedback"),
        stage("judge", "previous_stage_output", contract="verdict"),
    ]
    rig.pipeline("p", stage("plan"), {"group": "drafting", "stages": stages, **group})


def test_a_rejection_runs_the_group_again_with_feedback_from_the_same_start(rig):
    def judge(seen):
        return json.dumps(
            {"status": "approved" if "draft 2" in seen.first_user else "no", "summary": "Dull."}
        )

    drafting(rig, judge)
    result = rig.run("x", pipeline="p")
    assert result.output["status"] == "approved"
    first, second = rig.prompts("write")
    assert first == "## Output of stage plan\nTHE-PLAN"
    assert second.endswith(first)
    assert "Dull." in second


def test_a_group_that_is_never_approved_stops_at_max_iterations(rig):
    drafting(rig, '{"status": "no", "summary": "Dull."}', max_iterations=2)
    result = rig.run("x", pipeline="p")
    assert (result.stop_reason, result.output) == ("output_rejected", "draft 2")
    assert len(rig.seen_by("judge")) == 2


def test_a_later_pass_can_read_the_verdict_that_sent_it_back(rig):
    rig.define("contract", "verdict", post_validation=VERDICT)
    rig.model("mend", "mended")
    rig.model("judge", lambda _: json.dumps({"status": "approved" if rig.seen_by("mend") else "broken"}))
    stages = [
        stage("mend", condition="stages.judge.output.status == broken"),
        stage("judge", contract="verdict"),
    ]
    rig.pipeline("p", {"group": "g", "stages": stages})
    assert rig.run("x", pipeline="p").ok
    assert (len(rig.seen_by("mend")), len(rig.seen_by("judge"))) == (1, 2)


def test_a_rejection_outside_a_group_is_not_retried(rig):
    rig.define("contract", "verdict", post_validation=VERDICT)
    rig.model("judge", '{"status": "no"}')
    rig.pipeline("p", stage("judge", contract="verdict", ralph={"max_attempts": 3}))
    assert rig.run("x", pipeline="p").stop_reason == "output_rejected"
    assert len(rig.seen_by("judge")) == 1


def test_parallel_stages_run_together_from_one_context_and_merge_in_declared_order(rig):
    rig.model("before", "B")
    rig.model("slow", once(lambda: rig.seen_by("quick"), "S"))
    rig.model("quick", once(lambda: rig.seen_by("slow"), "Q"))
    rig.model("after", "done")
    members = [stage("slow", "all_stage_outputs"), stage("quick", "all_stage_outputs")]
    rig.pipeline(
        "p",
        stage("before"),
        {"group": "g", "mode": "parallel", "stages": members},
        stage("after", "all_stage_outputs"),
    )
    assert rig.run("x", pipeline="p").ok
    assert rig.prompts("slow") == rig.prompts("quick") == ["## Output of stage before\nB"]
    assert [line for line in rig.prompts("after")[0].split("\n") if len(line) == 1] == ["B", "S", "Q"]


@pytest.mark.parametrize(("on_failure", "other"), [("fail-fast", "cancelled"), ("collect-all", "succeeded")])
def test_a_parallel_group_fails_for_its_failed_stage(rig, on_failure, other):
    go = threading.Event()
    rig.model("other", once(go.is_set, calling(("echo", {"text": "a"}))), tools=["echo"])
    rig.model("bad", once(lambda: rig.seen_by("other"), REFUSED))
    group = {"group": "g", "mode": "parallel", "on_failure": on_failure}
    rig.pipeline("p", group | {"stages": [stage("other"), stage("bad")]})
    run = rig.client.submit("x", pipeline="p")
    until(lambda: rig.seen_by("bad"))
    rig.client.get(f"{run.id}.2").result(60)
    until(lambda: not rig.redis.keys("fleet:sweeps"))
    go.set()
    assert run.result(60).error.startswith("Stage bad:")
    assert rig.client.get(f"{run.id}.1").status().status == other


def test_a_map_keeps_to_its_concurrency_and_reports_in_order(rig):
    rig.provider.peak_in_flight = 0
    rig.solo("shout", once(lambda: rig.provider.peak_in_flight >= 3, shout))
    rig.pipeline("p", over_items("shout", concurrency=3))
    result = rig.run({"items": list("abcdefghij")}, pipeline="p")
    rows = [
        {"index": n, "status": "success", "output": out, "error": None, "cached": False}
        | {"run_id": f"{result.run_id}.{n + 1}"}
        for n, out in enumerate("ABCDEFGHIJ")
    ]
    counts = {"total": 10, "succeeded": 10, "failed": 0, "resumed": 0}
    assert result.output == counts | {"results": rows, "outputs": list("ABCDEFGHIJ")}
    assert rig.provider.peak_in_flight == 3


def test_a_maps_child_is_given_the_template_or_the_named_item(rig):
    template = {
        "whole": "{{item}}",
        "n": "{{item.n}}",
        "text": "{{index}} of {{input.title}}{{item.absent}}",
        "tone": "{{stages.tone.output.tone}}",
        "absent": "{{item.absent}}",
    }
    rig.model("tone", '{"tone": "dry"}')
    rig.solo("mirror", lambda seen: seen.first_user)
    rig.pipeline("templated", stage("tone"), over_items("mirror", input=template))
    rig.pipeline("named", over_items("mirror", **{"as": "page"}))
    given = {"title": "{{index}}", "items": [{"n": 7}]}
    assert rig.run(given, pipeline="templated").output["outputs"] == [
        {"whole": {"n": 7}, "n": 7, "text": "0 of {{index}}", "tone": "dry", "absent": None}
    ]
    assert rig.run(given, pipeline="named").output["outputs"] == [{"page": {"n": 7}}]


def test_a_fail_fast_map_launches_no_more_and_retry_runs_only_the_rest(rig):
    rig.model("before", "kept")
    rig.solo("shout", shout)
    rig.pipeline("p", stage("before"), over_items("shout"))
    result = rig.run({"items": ["a", "bad", "c", "d"]}, pipeline="p")
    assert (result.status, result.output) == ("failed", "kept")
    assert result.error.startswith(f"Stage each, item 1: Run {result.run_id}.3 failed")
    assert rig.prompts("shout") == ["a", "bad"]

    rig.model("shout", lambda seen: seen.first_user.upper())
    rig.cli("retry", result.run_id)
    assert rig.client.get(result.run_id).result(60).output["outputs"] == ["A", "BAD", "C", "D"]
    assert rig.prompts("shout") == ["a", "bad", "bad", "c", "d"]
    assert len(rig.seen_by("before")) == 1


def test_a_long_map_that_fails_again_on_retry_still_launches_no_more(rig):
    go = threading.Event()
    rig.solo("shout", once(go.is_set, shout))
    rig.pipeline("p", over_items("shout"))
    run = rig.client.submit({"items": ["bad", *["a"] * 1500]}, pipeline="p")
    until(lambda: run.status().stop_reason == "waiting_children")
    go.set()
    assert run.result(60).status == "failed"
    rig.cli("retry", run.id)
    assert run.result(60).status == "failed"
    assert rig.prompts("shout") == ["bad", "bad"]


def test_a_retried_map_can_be_cancelled_and_retried_again(rig):
    go, items = threading.Event(), [f"bad {n}" for n in range(12)]
    rig.solo("shout", shout)
    rig.pipeline("p", over_items("shout", on_item_failure="collect-all", concurrency=2))
    run = rig.client.submit({"items": items}, pipeline="p")
    assert run.result(60).status == "failed"

    rig.model("shout", once(go.is_set, "mended"))
    rig.cli("retry", run.id)
    until(lambda: len(rig.seen_by("shout")) == 14)
    run.cancel(now=True)
    assert run.result(60).status == "cancelled"
    go.set()
    rig.cli("retry", run.id)
    assert run.result(60).output["outputs"] == ["mended"] * 12


def test_a_collect_all_map_succeeds_if_any_item_does_or_there_is_none(rig):
    rig.solo("shout", shout)
    rig.pipeline("p", over_items("shout", on_item_failure="collect-all"))
    some = rig.run({"items": ["bad", "b"]}, pipeline="p")
    assert (some.ok, some.output["failed"], some.output["outputs"]) == (True, 1, ["B"])
    assert [row["status"] for row in some.output["results"]] == ["failed", "success"]
    assert "No such luck." in some.output["results"][0]["error"]
    assert rig.run({"items": ["bad", "bad too"]}, pipeline="p").status == "failed"
    empty = rig.run({"items": []}, pipeline="p")
    assert (empty.ok, empty.output["total"], empty.output["outputs"]) == (True, 0, [])
    assert (
        rig.run({"items": "a"}, pipeline="p").error == 'Map each needs a list at input.items, and found "a".'
    )


def test_a_resumed_map_reuses_only_its_own_tenants_successes(rig):
    rig.solo("shout", shout)
    rig.pipeline("p", over_items("shout", resume=True, on_item_failure="collect-all"))
    rig.run({"items": ["a", "bad"]}, pipeline="p")
    again = rig.run({"items": ["c", "a", "bad"]}, pipeline="p")
    assert (again.output["resumed"], again.output["outputs"]) == (1, ["C", "A"])
    assert [row["cached"] for row in again.output["results"]] == [False, True, False]
    assert again.usage.model_calls == 1
    assert rig.run({"items": ["a"]}, pipeline="p", tenant="other").output["resumed"] == 0
    assert rig.prompts("shout") == ["a", "bad", "c", "bad", "a"]


def test_a_map_past_max_children_starts_nothing(rig):
    rig.solo("shout", shout)
    rig.pipeline("p", over_items("shout"), limits={"max_children": 2})
    assert "may start 2 pipelines (max_children)" in rig.run({"items": list("abc")}, pipeline="p").error
    assert not rig.provider.requests


def test_a_call_passes_the_input_on_and_may_outlive_a_failure(rig):
    rig.solo("shout", shout)
    again = {"call": "again", "pipeline": "shout", "input": "{{stages.shout.output}} again"}
    doomed = {"call": "doomed", "pipeline": "shout", "input": "bad"}
    rig.pipeline("lenient", {"call": "shout"}, doomed | {"on_failure": "continue"}, again)
    rig.pipeline("strict", doomed, {"call": "shout"})
    assert rig.run("hi", pipeline="lenient").output == "HI AGAIN"
    assert rig.run("hi", pipeline="strict").error.startswith("Stage doomed:")
    assert rig.prompts("shout") == ["hi", "bad", "HI again", "bad"]


def test_a_pipelines_limits_bind_its_stages(rig):
    rig.model("busy", calling(("echo", {"text": "a"})), tools=["echo"])
    rig.pipeline("p", stage("busy"), limits={"max_steps": 1})
    assert rig.run("x", pipeline="p").stop_reason == "max_steps"


def test_input_schema_fills_defaults_and_refuses_bad_input_before_anything_runs(rig):
    rig.model("mirror", lambda seen: seen.first_user)
    tone, tags = {"name": "tone", "default": "dry"}, {"name": "tags", "type": "array"}
    rig.pipeline(
        "p",
        stage("mirror"),
        input_schema={"type": "structured", "fields": [{"name": "topic", "required": True}, tone, tags]},
        on_pipeline_start=[{"command": "echo ran >> started.log", "inject_as": "log"}],
    )
    for given, error in [
        ({"tone": "warm"}, "The input lacks the required field topic."),
        ({"topic": "t", "tags": "a"}, "The input's tags must be a list."),
        ("words", "The input must be an object with the fields topic, tone, tags."),
    ]:
        result = rig.run(given, pipeline="p")
        assert (result.stop_reason, result.error) == ("invalid_job", error)
    assert not (rig.project / "started.log").exists()
    for given in ({"topic": "t"}, '{"topic": "t"}', {"topic": "t", "tone": None}):
        assert rig.run(given, pipeline="p").output == {"topic": "t", "tone": "dry"}

"""Turns on real workers: sessions, sequences, review and classification."""

import asyncio
import json
import re

import pytest

import fleet
from tests.support.provider_server import WIRES, Answer
from tests.support.rig import Rig

EMAIL = "ada@example.org"
TOOLS = """
    import fleet

    @fleet.tool(kind="read")
    def look(at: str) -> dict:
        return {"saw": at}

    @fleet.tool(kind="write")
    def edit(what: str) -> str:
        if what == "locked":
            raise fleet.ToolError("It is locked.")
        return f"changed {what}"

    @fleet.tool(kind="verify")
    def prove() -> str:
        return "all pass"

    @fleet.tool(kind="read")
    def label(input: str, context: fleet.ToolContext) -> str:
        return context.classification

    @fleet.arguments
    def shouted(input, results):
        return {"what": results["first"]["saw"].upper()}
"""
WORK = [
    Answer("I would look first."),
    Answer(tool_calls=[("look", {"at": "a"}), ("look", {"at": EMAIL}), ("unheard_of", {})]),
    Answer("Editing.", [("edit", {"what": "a"})]),
    Answer("Done."),
    Answer(tool_calls=[("prove", {})]),
    Answer('{"done": true}'),
]


async def script(seen):
    if "You are worker." in seen.system:
        return WORK[seen.turns]
    if "You are critic." in seen.system:
        return json.dumps({"approved": "good" in seen.last_user, "feedback": "Too thin."})
    if seen.tools and seen.entries[-1].kind != "result":
        return Answer(tool_calls=[("look", {"at": seen.last_user})])
    await asyncio.sleep(0.05)  # time for a turn that should wait to overtake this one
    return f"Re: {seen.last_user}"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("turns")) as rig:
        rig.provider.script = script
        rig.config(providers={"anthropic": {"classifications": ["public"]}})
        rig.write("tools/work.py", TOOLS)
        rig.define("contract", "done", schema={"required_fields": ["done"]})
        rig.agent("worker", tools=["look", "edit", "prove"], require_delivery=True, contract="done")
        rig.agent("chat")
        for wire in WIRES:
            rig.agent(wire, provider=wire, tools=["look"], max_history_bytes=1200)
        rig.agent("critic")
        for on_fail in ("warn", "block"):
            rig.agent(on_fail, review={"agent": "critic", "on_fail": on_fail}, max_attempts=3)
        steps = [
            {"tool": "look", "as": "first", "arguments": {"at": "{{input.place}}"}},
            {"tool": "edit", "arguments": {"what": "{{results.first.saw}}"}},
            {"tool": "edit", "as": "loud", "compute": "shouted"},
            {"tool": "look", "arguments": {"at": "the end"}},
        ]
        rig.define("sequence", "chore", steps=steps)
        rig.define("sequence", "guarded", steps=steps, approval_for=["edit"])
        rig.define("sequence", "labelled", steps=["label"])
        rig.worker(4)
        yield rig
        rig.assert_at_rest()


def without_ids(request):
    return request.seen.system, [(e.role, e.kind, e.name, e.text) for e in request.seen.entries]


def test_one_script_gives_one_transcript_in_process_and_on_the_fleet(rig):
    run = rig.client.submit("Twin job", agent="worker")
    remote, events = run.result(timeout=90), []
    with fleet.AgentRunner.from_project(rig.project, "worker", on_event=events.append) as runner:
        local = runner.run_turn("Twin job")

    sent = list(map(without_ids, rig.asked("Twin job")))
    assert sent[: len(WORK)] == sent[len(WORK) :]
    assert (local.output, local.nudges) == ({"done": True}, {"delivery": 1, "verify_before_done": 1})
    assert (remote.output, remote.nudges, remote.usage) == (local.output, local.nudges, local.usage)
    told = [(event.type, event.cause) for event in events if event.position is not None]
    assert told == [(event.type, event.cause) for event in run.steps()]


def test_a_sessions_turns_run_in_order_each_with_the_earlier_ones_as_history(rig):
    said = {session: [f"{session} {n}" for n in range(4)] for session in ("left", "right")}
    runs = [rig.client.submit(said[s][n], agent="chat", session=s) for n in range(4) for s in said]
    assert all(run.result(timeout=90).ok for run in runs)
    for session, texts in said.items():
        asked = rig.asked(f"{session} ")
        assert [request.seen.user_texts for request in asked] == [texts[: n + 1] for n in range(4)]
        replies = [entry.text for entry in asked[-1].seen.entries if entry.role == "assistant"]
        assert replies == [f"Re: {text}" for text in texts[:3]]


def test_a_session_belongs_to_one_tenant(rig):
    for tenant in ("acme", "globex"):
        rig.run(f"Secret of {tenant}", agent="chat", session="same", tenant=tenant)
    assert [request.seen.user_texts for request in rig.asked("Secret of")] == [
        ["Secret of acme"],
        ["Secret of globex"],
    ]


def test_a_session_keeps_its_placeholders_and_stays_masked(rig):
    rig.run(f"Masked: I am {EMAIL}", agent="chat", session="masked", anonymize=True)
    assert rig.run(f"Still {EMAIL}", agent="chat", session="masked").output == f"Re: Still {EMAIL}"
    last = rig.asked("Masked:")[-1].raw.decode()
    placeholders = re.findall(r"<EMAIL_\w+>", last)
    assert EMAIL not in last and len(placeholders) == 3 and len(set(placeholders)) == 1


@pytest.mark.parametrize("wire", WIRES)
def test_history_is_trimmed_by_whole_turns_in_a_way_that_providers_accept(rig, wire):
    texts = [f"{wire} turn {n} {'x' * 100}" for n in range(5)]
    runs = [rig.client.submit(text, agent=wire, session=wire) for text in texts]
    assert [run.result(timeout=90).output for run in runs] == [f"Re: {text}" for text in texts]
    last = rig.asked(f"{wire} turn")[-1].seen
    assert (last.user_texts, len(last.tool_results)) == (texts[-3:], 3)
    assert not rig.provider.rejected


def test_a_sequence_takes_static_templated_and_computed_arguments_and_no_model(rig):
    result = rig.run({"place": "home"}, sequence="chore")
    assert result.output == {
        "first": {"saw": "home"},
        "edit": "changed home",
        "loud": "changed HOME",
        "look": {"saw": "the end"},
    }
    assert (result.usage.tool_calls, result.usage.model_calls) == (4, 0)


def test_a_sequence_stops_at_its_first_error_or_limit_and_keeps_what_it_has(rig):
    failed = rig.run({"place": "locked"}, sequence="chore")
    assert (failed.error, failed.output) == ("Step edit failed: It is locked.", {"first": {"saw": "locked"}})
    assert "Step first failed" in rig.run({"place": 7}, sequence="chore").error
    limited = rig.run({"place": "home"}, sequence="chore", limits={"max_tool_calls": 2})
    assert (limited.stop_reason, list(limited.output)) == ("max_tool_calls", ["first", "edit"])


def test_a_sequence_waits_for_approval_like_a_turn(rig):
    run = rig.client.submit({"place": "home"}, sequence="guarded")
    asked = next(event for event in run.events() if event.type == "asked")
    [waiting] = rig.client.waiting()
    assert waiting.arguments == asked.data["arguments"] == {"what": "home"}
    rig.client.reject(waiting.id)
    assert "not approved" in run.result(timeout=90).error


@pytest.mark.parametrize(("on_fail", "reason"), [("warn", "completed"), ("block", "output_rejected")])
def test_a_reviewer_warns_or_blocks_and_never_causes_a_retry(rig, on_fail, reason):
    approved = rig.run("A good essay", agent=on_fail)
    assert (approved.ok, approved.warnings, approved.usage.model_calls) == (True, (), 2)
    faulted = rig.run("A poor essay", agent=on_fail)
    assert (faulted.stop_reason, faulted.output, faulted.usage.model_calls) == (reason, "Re: A poor essay", 2)
    assert (faulted.error or faulted.warnings[0]) == "Reviewer critic did not approve: Too thin."


def test_a_provider_receives_only_the_classifications_that_it_lists(rig):
    assert rig.run("Open news", agent="anthropic", classification="public").ok
    blocked = rig.run("Closed news", agent="anthropic", classification="secret")
    assert blocked.stop_reason == "policy_blocked" and not rig.asked("Closed news")


def test_classified_history_never_reaches_a_provider_through_a_later_turn(rig):
    assert rig.run("Closed file", agent="chat", session="dossier", classification="secret").ok
    later = rig.run("Sum it up", agent="anthropic", session="dossier", classification="public")
    assert later.stop_reason == "policy_blocked" and len(rig.asked("Closed file")) == 1


def test_a_classification_goes_with_events_and_tool_calls(rig):
    run = rig.client.submit("x", sequence="labelled", classification="internal")
    assert run.result(timeout=90).output == {"label": "internal"}
    assert {event.classification for event in run.steps()} == {"internal"}

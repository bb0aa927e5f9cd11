"""The judge is given the evidence of a flawless run, with one thing wrong at a time."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.chaos.crew import Freeze
from tests.chaos.evidence import Ending, Evidence, Try
from tests.chaos.judge import READERS_VIEW, Judge
from tests.chaos.workload import TREE_CAP_NANOS, mixed_jobs

BOSS, FIRST_TURN, SECOND_TURN, CHARGER, PLAIN = "j0", "j1", "j2", "j3", "j5"
READER, CAPPED = "j9", "j10"
PAYER, NEIGHBOURS, SERVED, ADDRESSED = "j14", "j15", "j18", "j34"  # which all ask q0
ACME, WAVE = "tenant acme", "batch wave-0"
JOURNAL = ["Submitted", "ModelCalled", "ToolCalled", "ModelCalled", "Finished"]
NANOS = 100  # a call


@pytest.fixture
def evidence():
    named = {job.name: job for job in mixed_jobs(40)}
    jobs = [named[name] for name in (READER, CAPPED, PAYER, NEIGHBOURS, SERVED, ADDRESSED)] + mixed_jobs(6)
    tries, endings, history, replies, spent = [], [], {}, {}, Counter()

    def step(job, name, *shown):
        """Returns its mark."""
        more = {"address": job.address, "key": job.name} if name.startswith("act") else {"nanos": NANOS}
        who, mark = job.question or job.name, f"#{len(tries):012x}"
        tries.append(Try(len(tries) + 1, "w1", who, name, mark, shown, **more))
        spent.update(dict.fromkeys(job.accounts, tries[-1].nanos))
        return mark

    def run(job, *before):
        plan = step(job, "plan", *before)
        acts = [run(child, plan)[-1] for child in job.children] or [step(job, "act", plan)]
        return *before, plan, *acts, step(job, "answer", *before, plan, *acts)

    def read(job):
        marks = {}
        for name in job.steps:
            shown = READERS_VIEW.get(name, [name.replace("act", "plan")])
            marks[name] = step(job, name, *map(marks.get, shown))
        return marks["answer"]

    def reply(job):
        if job.tool == "read":
            return read(job)
        if job.question:
            asked = job.tenant, job.input
            return replies.get(asked) or replies.setdefault(asked, step(job, "answer"))
        history[job.session or job.name] = marks = run(job, *history.get(job.session, ()))
        return marks[-1]

    for job in jobs:
        if job.is_capped:  # its first child ends, and there is no money for more
            mark = run(job.children[0], step(job, "plan"))[-1]
            unheard = [Ending(job.children[0].name, "succeeded", mark, 2 * NANOS)]
            endings.append(Ending(job.name, "failed", "No money", 3 * NANOS, stop_reason="max_cost"))
        else:
            text = f"{job.input} {reply(job)}"
            endings.append(Ending(job.name, "succeeded", text, spent[f"tree {job.name}"]))
    names = {job.name for job in jobs} | {one.job for one in tries} - {"q0"}
    return Evidence(
        jobs,
        tries,
        endings,
        caps={ACME: [(0, spent[ACME])]},
        repeats=[],
        freezes=[],
        places={"requests": [b"<EMAIL_1>"], "traces": [b"chat"]},
        spans=dict.fromkeys(names, 1),
        journals={name: JOURNAL[:-1] * (1 + (name == READER)) + JOURNAL[-1:] for name in names},
        accounts={name: (nanos, 0) for name, nanos in spent.items() if not name.startswith("tree")},
        unheard=unheard,
    )


def ending_of(evidence, job):
    return next(ending for ending in evidence.endings if ending.job == job)


def end_otherwise(evidence, job, **changes):
    ending = ending_of(evidence, job)
    evidence.endings[evidence.endings.index(ending)] = replace(ending, **changes)


def charge(evidence, nanos, unconfirmed=0, accounts=(ACME, WAVE)):
    for account in accounts:
        before = evidence.accounts[account]
        evidence.accounts[account] = before[0] + nanos, before[1] + unconfirmed


def find(evidence, job, step):
    return next(one for one in evidence.tries if (one.job, one.step) == (job, step))


def alter(evidence, job, step, **changes):
    one = find(evidence, job, step)
    evidence.tries[evidence.tries.index(one)] = replace(one, **changes)


def try_again(evidence, job, step, seconds_later, **changes):
    """Another worker's try of the step, unbilled and with an intent of its own."""
    first = find(evidence, job, step)
    other = replace(
        first, time=first.time + seconds_later, worker="w2", mark="#ffffffffffff", nanos=0, **changes
    )
    evidence.tries.append(other)
    evidence.journals[job].insert(1, "ToolCalled" if step == "act" else "ModelCalled")
    return other


def verdict(evidence):
    return Judge(evidence).findings()


def test_a_flawless_run_has_no_findings(evidence):
    assert verdict(evidence) == {}
    assert Judge(evidence).witnessed() == {"cache hit": 1, "tree at its cap": 1}


def test_a_job_with_no_result_or_two_is_found(evidence):
    evidence.endings[-1] = evidence.endings[-2]
    assert verdict(evidence) == {"ends once": ["j4 has 2 results", "j5 has 0 results"]}


@pytest.mark.parametrize("wrong", [{"status": "failed"}, {"text": "j5 <EMAIL_1> #000000000019"}])
def test_a_result_that_is_not_the_providers_reply_is_found(evidence, wrong):
    evidence.endings[-1] = replace(evidence.endings[-1], **wrong)
    assert verdict(evidence)["ends once"][0].startswith("j5 is ")


@pytest.mark.parametrize("journal", [JOURNAL[:-1], [*JOURNAL, "Finished"], [*JOURNAL, "ModelAnswered"]])
def test_a_child_that_does_not_end_exactly_once_is_found(evidence, journal):
    evidence.journals["j0/2"] = journal
    assert verdict(evidence) == {"ends once": [f"j0/2 has the journal {' '.join(journal)}"]}


@pytest.mark.parametrize("spans", [0, 2])
def test_an_ending_that_was_not_traced_once_is_found(evidence, spans):
    evidence.spans[PLAIN] = spans
    assert verdict(evidence) == {"ends once": [f"j5 ended in {spans} spans"]}


@pytest.mark.parametrize(
    ("job", "step"),
    [(PLAIN, "plan"), (BOSS, "plan"), (CHARGER, "act"), (FIRST_TURN, "answer"), (READER, "summary")],
)
def test_a_step_may_run_again_before_its_commit_and_not_after(evidence, job, step):
    early = try_again(evidence, job, step, -0.5)
    assert verdict(evidence) == {}
    evidence.tries[-1] = replace(early, time=early.time + 2)
    assert verdict(evidence) == {"committed steps": [f"w2 ran {job}'s {step} step 0.500 s after its commit"]}


def test_a_last_step_that_runs_again_after_the_ending_is_found(evidence):
    late = try_again(evidence, PLAIN, "answer", 600)
    evidence.endings[-1] = replace(evidence.endings[-1], time=late.time - 1)
    assert verdict(evidence) == {"committed steps": ["w2 ran j5's answer step 1.000 s after its commit"]}


def test_a_step_that_was_committed_twice_is_found_though_only_one_outcome_was_used(evidence):
    try_again(evidence, CHARGER, "act", -0.5)
    evidence.journals[CHARGER][1:1] = ["ToolAnswered"] * 2
    assert verdict(evidence) == {"committed steps": ["j3 committed 2 of ToolAnswered"]}


def test_a_job_that_goes_on_from_two_replies_is_found(evidence):
    other = try_again(evidence, CHARGER, "plan", -0.5)
    alter(evidence, CHARGER, "act", shown=(other.mark,))
    assert verdict(evidence) == {"committed steps": ["j3 went on from 2 different outcomes of its plan step"]}


@pytest.mark.parametrize(
    ("worker", "began", "ended", "excused"),
    [("w2", -40, -1, True), ("w1", -40, -1, False), ("w2", -5, -1, False), ("w2", -40, -20, False)],
    ids=["just woken", "another worker", "frozen after the commit", "woken long ago"],
)
def test_only_a_freeze_excuses_a_late_request(evidence, worker, began, ended, excused):
    late = try_again(evidence, PLAIN, "plan", 30)
    evidence.freezes.append(Freeze(worker, late.time + began, late.time + ended))
    assert list(verdict(evidence)) == ([] if excused else ["committed steps"])
    assert Judge(evidence).excused() == excused


def test_a_call_with_no_intent_is_found(evidence):
    try_again(evidence, PLAIN, "plan", -0.5)
    evidence.journals[PLAIN] = JOURNAL
    assert verdict(evidence) == {"committed steps": ["j5 made 3 calls, and its journal has 2 of ModelCalled"]}


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_second_effect_needs_both_a_request_and_a_first_that_came_late(evidence, asked, frozen):
    other = try_again(evidence, PLAIN, "act", -0.5)
    evidence.repeats += [PLAIN] * asked
    evidence.freezes += [Freeze("w2", other.time - 4, other.time)] * frozen
    assert verdict(evidence) == (
        {} if asked and frozen else {"effects": ["The effect of j5 happened 2 times"]}
    )


def test_a_repeatable_tool_that_is_given_a_new_key_is_found(evidence):
    try_again(evidence, CHARGER, "act", -0.5, key="another")
    assert verdict(evidence) == {"effects": ["The effect of j3 happened 2 times"]}


def test_an_effect_that_never_happened_is_found(evidence):
    evidence.tries.remove(find(evidence, PLAIN, "act"))
    assert verdict(evidence)["effects"] == ["The effect of j5 happened 0 times"]


def test_a_tool_that_is_given_a_placeholder_is_found(evidence):
    alter(evidence, PLAIN, "act", address="<EMAIL_1>")
    assert verdict(evidence) == {"effects": ["j5 acted on <EMAIL_1>"]}


@pytest.mark.parametrize(
    "kept", [slice(0), slice(2), slice(None, None, -1)], ids=["none", "part", "reversed"]
)
def test_a_turn_without_its_history_in_order_is_found(evidence, kept):
    alter(evidence, SECOND_TURN, "plan", shown=find(evidence, SECOND_TURN, "plan").shown[kept])
    assert list(verdict(evidence)) == ["history"]


def test_a_parent_that_misses_a_childs_result_is_found(evidence):
    alter(evidence, BOSS, "answer", shown=find(evidence, BOSS, "answer").shown[:-1])
    assert verdict(evidence)["history"][0].startswith("j0's answer step was shown")


@pytest.mark.parametrize(
    "view",
    [
        ("plan", "act", "plan again", "act again"),
        ("plan again", "act again"),
        ("summary",),
        ("summary", "act again"),
        ("summary", "plan", "act", "plan again", "act again"),
    ],
    ids=["not compacted", "no summary", "no latest round", "a result without its call", "nothing dropped"],
)
def test_any_view_but_the_summary_and_the_latest_round_is_found(evidence, view):
    alter(evidence, READER, "answer", shown=tuple(find(evidence, READER, step).mark for step in view))
    assert verdict(evidence)["history"][0].startswith("j9's answer step was shown")


def test_a_summary_that_was_not_shown_what_it_stands_for_is_found(evidence):
    alter(evidence, READER, "summary", shown=(find(evidence, READER, "plan").mark,))
    assert list(verdict(evidence)) == ["history"]


def test_a_summary_with_no_hold_or_committed_twice_is_found(evidence):
    evidence.journals[READER].remove("ModelCalled")
    evidence.journals[READER][1:1] = ["ModelAnswered"] * 5
    assert verdict(evidence) == {
        "committed steps": [
            "j9 committed 5 of ModelAnswered",
            "j9 made 4 calls, and its journal has 3 of ModelCalled",
        ]
    }


def test_a_summary_that_was_not_charged_is_found(evidence):
    end_otherwise(evidence, READER, nanos=3 * NANOS)
    assert verdict(evidence)["books"][0] == "j9 reports 300 nanos, and its replies were billed 400"


def test_a_hit_that_was_charged_is_found(evidence):
    end_otherwise(evidence, SERVED, nanos=NANOS)
    assert verdict(evidence)["books"][0] == "j14 reports 100 nanos, and its replies were billed 0"


def test_a_hit_that_the_provider_never_gave_is_found(evidence):
    end_otherwise(evidence, SERVED, text="q0 #ffffffffffff")
    assert verdict(evidence) == {
        "ends once": ["j18 is succeeded, with: q0 #ffffffffffff"],
        "cache": ["j18 of acme has a reply that nobody paid for"],
    }


def test_a_hit_from_another_tenant_is_found(evidence):
    end_otherwise(evidence, SERVED, text=ending_of(evidence, NEIGHBOURS).text)
    assert verdict(evidence) == {"cache": ["j18 of acme has a reply that globex paid for"]}


def test_a_hit_with_another_jobs_address_is_found(evidence):
    end_otherwise(evidence, SERVED, text=ending_of(evidence, ADDRESSED).text)
    [finding] = verdict(evidence)["ends once"]
    assert finding.startswith("j18 is succeeded, with: q0 planted34@example.com")


@pytest.mark.parametrize(("submitted", "found"), [(99, []), (101, ["cache"])])
def test_a_question_is_paid_for_again_only_if_it_was_asked_before_the_answer(evidence, submitted, found):
    evidence.tries.append(Try(102, "w2", "q0", "answer", "#ffffffffffff", nanos=NANOS))
    evidence.caps = {}
    charge(evidence, NANOS)
    end_otherwise(evidence, PAYER, time=100)
    end_otherwise(evidence, SERVED, text="q0 #ffffffffffff", nanos=NANOS, submitted=submitted)
    assert list(verdict(evidence)) == found


@pytest.mark.parametrize("account", [ACME, WAVE])
def test_a_cap_that_was_passed_before_it_was_raised_is_found(evidence, account):
    evidence.caps[account] = [(0, NANOS), (3.5, evidence.accounts[account][0])]
    assert list(verdict(evidence)) == ["budget"]
    evidence.caps[account][0] = (0, 2 * NANOS)
    assert verdict(evidence) == {}


def test_a_tree_that_passed_its_cap_through_a_childs_lost_call_is_found(evidence):
    evidence.caps = {}
    evidence.tries[-1] = replace(try_again(evidence, "j10/1", "plan", -0.5), nanos=TREE_CAP_NANOS)
    charge(evidence, TREE_CAP_NANOS, unconfirmed=TREE_CAP_NANOS)
    assert verdict(evidence) == {"budget": ["The provider billed tree j10 $0.3200 against a cap of $0.3200"]}


def test_a_capped_tree_that_ends_for_another_reason_is_found(evidence):
    end_otherwise(evidence, CAPPED, stop_reason="crashed")
    assert verdict(evidence) == {"ends once": ["j10 is failed, with: No money"]}


@pytest.mark.parametrize("job", [PLAIN, "q0"])
def test_a_billed_call_must_be_in_the_accounts_as_unconfirmed(evidence, job):
    evidence.tries.append(
        Try(0.5, "w2", job, "answer" if job == "q0" else "plan", "#ffffffffffff", nanos=NANOS)
    )
    evidence.journals[PLAIN].insert(1, "ModelCalled")
    evidence.caps = {}
    assert list(verdict(evidence)) == ["books"]
    charge(evidence, NANOS)
    assert list(verdict(evidence)) == ["books"]
    charge(evidence, 0, unconfirmed=NANOS)
    assert verdict(evidence) == {}


def test_a_call_that_its_batch_was_not_charged_for_is_found(evidence):
    charge(evidence, -NANOS, accounts=[WAVE])
    assert [line.split()[1] for line in verdict(evidence)["books"]] == ["batch", "batch"]


def test_a_cost_put_on_the_wrong_job_is_found(evidence):
    evidence.endings[-2:] = (
        replace(evidence.endings[-2], nanos=NANOS),
        replace(evidence.endings[-1], nanos=3 * NANOS),
    )
    assert [line.split()[0] for line in verdict(evidence)["books"]] == ["j4", "j5"]


def test_a_leak_is_found_and_so_is_a_place_that_was_never_searched(evidence):
    evidence.places = {"requests": [b"to copy.planted5@example.com"], "traces": []}
    assert verdict(evidence) == {
        "leaks": ["Planted values are in the requests, 1 times", "There are no traces to search"]
    }


def test_what_is_left_behind_or_went_amiss_is_reported(evidence):
    evidence.strays, evidence.mishaps = ["fleet:holds"], ["worker-1 exited"]
    assert verdict(evidence) == {"strays": ["fleet:holds"], "mishaps": ["worker-1 exited"]}

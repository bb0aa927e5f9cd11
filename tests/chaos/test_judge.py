"""The judge is given the evidence of a flawless run, with one thing wrong at a time."""

from dataclasses import replace

import pytest

from tests.chaos.crew import Freeze
from tests.chaos.evidence import Ending, Evidence, Try
from tests.chaos.judge import Judge
from tests.chaos.workload import mixed_jobs

BOSS, FIRST_TURN, SECOND_TURN, CHARGER, PLAIN = "j0", "j1", "j2", "j3", "j5"
JOURNAL = ["Submitted", "ModelCalled", "ToolCalled", "ModelCalled", "Finished"]
NANOS = 100  # a call


@pytest.fixture
def evidence():
    jobs, tries, endings, history = mixed_jobs(6), [], [], {}

    def step(job, name, *shown, **more):
        tries.append(Try(len(tries) + 1, "w1", job.name, name, f"#{len(tries):012x}", shown, **more))
        return tries[-1].mark

    def run(job, *before):
        plan = step(job, "plan", *before, nanos=NANOS)
        acts = [run(child, plan)[-1] for child in job.children]
        acts = acts or [step(job, "act", plan, address=job.address, key=job.name)]
        return *before, plan, *acts, step(job, "answer", *before, plan, *acts, nanos=NANOS)

    for job in jobs:
        marks = history[job.session or job.name] = run(job, *history.get(job.session, ()))
        cost = 2 * NANOS * (1 + len(job.children))
        endings.append(Ending(job.name, "succeeded", f"{job.name} {job.address} {marks[-1]}", cost))
    names, spent = {one.job for one in tries}, sum(one.nanos for one in tries)
    return Evidence(
        jobs,
        tries,
        endings,
        budgets=[(0, spent)],
        repeats=[],
        freezes=[],
        places={"requests": [b"<EMAIL_1>"], "traces": [b"chat"]},
        spans=dict.fromkeys(names, 1),
        journals={name: list(JOURNAL) for name in names},
        spent=spent,
        unconfirmed=0,
    )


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
    ("job", "step"), [(PLAIN, "plan"), (BOSS, "plan"), (CHARGER, "act"), (FIRST_TURN, "answer")]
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


def test_a_budget_that_was_passed_before_its_top_up_is_found(evidence):
    evidence.budgets = [(0, NANOS), (2.5, evidence.spent)]
    assert list(verdict(evidence)) == ["budget"]
    evidence.budgets[0] = (0, 2 * NANOS)
    assert verdict(evidence) == {}


def test_a_billed_call_must_be_in_the_account_as_unconfirmed(evidence):
    evidence.tries[-1] = replace(try_again(evidence, PLAIN, "plan", -0.5), nanos=NANOS)
    evidence.budgets = [(0, 2 * evidence.spent)]
    assert list(verdict(evidence)) == ["books"]
    evidence.spent += NANOS
    assert list(verdict(evidence)) == ["books"]
    evidence.unconfirmed += NANOS
    assert verdict(evidence) == {}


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

"""A short run with every kind of fault, and the parts of the driver that say what a run proved."""

from collections import Counter

import pytest

from tests.chaos.driver import FEWEST_JOBS, seeds, summary
from tests.chaos.faults import REQUIRED
from tests.chaos.mutants import MUTANTS, Mutant, mutate
from tests.chaos.run import Verdict, run_chaos


@pytest.mark.timeout(400)
def test_every_promise_holds_under_every_kind_of_fault(tmp_path):
    verdict = run_chaos(tmp_path, seed=1, jobs=FEWEST_JOBS)
    assert verdict.findings == {}
    assert verdict.never_caused == []


def test_a_run_in_which_a_fault_never_took_effect_is_no_pass():
    assert Verdict(Counter(REQUIRED), {}).passed
    assert not Verdict(Counter(REQUIRED[1:]), {}).passed
    assert not Verdict(Counter(REQUIRED), {"budget": ["It was passed."]}).passed


@pytest.mark.parametrize("name", MUTANTS)
def test_each_mutant_still_applies(tmp_path, name):
    mutate(name, tmp_path)
    for file, guard, _ in MUTANTS[name].edits:
        assert guard not in (tmp_path / "fleet" / file).read_text()


def test_a_mutant_whose_guard_has_moved_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(MUTANTS, "stale", Mutant("budget", [("errors.py", "no such line", "")]))
    with pytest.raises(LookupError, match="Update the mutant stale"):
        mutate("stale", tmp_path)


def test_the_summary_gives_the_range_of_each_count():
    runs = [{"Redis kill": 6, "question": 1200}, {"Redis kill": 6, "question": 980}]
    assert list(summary(10_000, runs))[2:] == ["| Redis kill | 6 |", "| question | 980 to 1,200 |"]


def test_seeds_are_given_singly_or_as_ranges():
    assert seeds("1,4-6") == [1, 4, 5, 6]
    with pytest.raises(ValueError, match="6-4"):
        seeds("6-4")

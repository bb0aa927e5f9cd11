"""Holds Fleet to its promises, job by job. Each check yields a sentence for each breach that it finds.

Fleet acts on a reply or a result only after committing it. So once a try's mark has been seen anywhere
else, that try is known to be committed, and no later than then.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import replace

from tests.chaos.model import MARK
from tests.chaos.workload import LEASE_SECONDS, PLANTED, TREE_CAP_NANOS

SECONDS_AFTER_WAKING = 2 * LEASE_SECONDS
# The summary is written from the first round alone and then stands for it. The latest round stays whole.
READERS_VIEW = {
    "plan": (),
    "plan again": ("plan", "act"),
    "summary": ("plan", "act"),
    "answer": ("summary", "plan again", "act again"),
}


class Judge:
    def __init__(self, evidence):
        self.evidence = evidence
        self.jobs = {job.name: job for root in evidence.jobs for job in (root, *root.children)}
        self.marks = defaultdict(list)  # as the provider knows them, by job or question and by step
        for one in evidence.tries:
            self.marks[one.job, one.step].append(one.mark)
        # The reply to a question is the try of the job that paid for it.
        self.payers = {m: e.job for e in self._answers() if e.nanos for m in MARK.findall(e.text)}
        tries = (replace(t, job=self.payers[t.mark]) if t.mark in self.payers else t for t in evidence.tries)
        self.tries = sorted(tries, key=lambda one: one.time)
        self.by_mark = {one.mark: one for one in self.tries}
        self.by_step, self.seen_at = defaultdict(list), {}
        for one in self.tries:
            if one.job in self.jobs:
                self.by_step[one.job, one.step].append(one)
            for mark in one.shown:
                self.seen_at.setdefault(mark, one.time)
        for ending in (*evidence.endings, *evidence.unheard):
            for mark in MARK.findall(ending.text):
                self.seen_at[mark] = min(ending.time, self.seen_at.get(mark, math.inf))

    def findings(self):
        """By the name of the promise, for those that were broken."""
        checks = {
            "ends once": self.every_job_ends_once,
            "committed steps": self.no_committed_step_ran_again,
            "effects": self.no_effect_was_repeated_unasked,
            "history": self.every_step_saw_what_came_before,
            "cache": self.the_cache_kept_to_its_tenant,
            "budget": self.no_cap_was_passed,
            "books": self.the_books_match_the_bill,
            "leaks": self.no_planted_value_leaked,
            "strays": lambda: self.evidence.strays,
            "mishaps": lambda: self.evidence.mishaps,
        }
        return {name: found for name, check in checks.items() if (found := list(check()))}

    def witnessed(self):
        """What only the results can show to have taken effect."""
        endings = self.evidence.endings
        hits = sum(ending.status == "succeeded" and not ending.nanos for ending in self._answers())
        stopped = sum(ending.stop_reason == "max_cost" for ending in endings)
        return Counter({"cache hit": hits, "tree at its cap": stopped})

    def excused(self):
        """How many tries came after their step's commit, and were put down to a freeze."""
        return sum(self._was_held_up(one, since=known_at) for one, known_at in self._late_tries())

    def every_job_ends_once(self):
        rows = Counter(ending.job for ending in self.evidence.endings)
        yield from (f"{j.name} has {rows[j.name]} results" for j in self.evidence.jobs if rows[j.name] != 1)
        for ending in self.evidence.endings:
            job = self.jobs[ending.job]
            if job.is_capped:
                is_right = (ending.status, ending.stop_reason) == ("failed", "max_cost")
            else:
                marks = self.marks[job.question or job.name, "answer"]
                is_right = ending.status == "succeeded" and ending.text in (f"{job.input} {m}" for m in marks)
            if not is_right:
                yield f"{job.name} is {ending.status}, with: {ending.text}"
        for job in filter(self._was_started, self.jobs):
            journal, spans = self.evidence.journals.get(job, []), self.evidence.spans.get(job, 0)
            endings = 1 + self.evidence.retried.count(job)
            if journal.count("Finished") != endings or journal[-1] != "Finished":
                yield f"{job} has the journal {' '.join(journal)}"
            elif spans != endings:
                yield f"{job} ended in {spans} spans"

    def no_committed_step_ran_again(self):
        for job, step in self.by_step:
            committed = self._committed(job, step)
            if len(committed) > 1:
                yield f"{job} went on from {len(committed)} different outcomes of its {step} step"
        for one, known_at in self._late_tries():
            if not self._was_held_up(one, since=known_at):
                yield f"{one.worker} ran {one.job}'s {one.step} step {one.time - known_at:.3f} s after its commit"
        # A try that was held up is excused above, but like any other it needs an intent of its own.
        for job, journal in self.evidence.journals.items():
            acts = self._acts(self.jobs[job])
            calls = [step for step in self.jobs[job].steps if step not in acts]
            for outcome, steps in (("ModelAnswered", calls), ("ToolAnswered", acts)):
                if journal.count(outcome) > len(steps):
                    yield f"{job} committed {journal.count(outcome)} of {outcome}"
            acting = "Asked" if self.jobs[job].tool == "ask_user" else "ToolCalled"
            for intent, steps in (("ModelCalled", calls), (acting, acts)):
                made = sum(len(self.by_step[job, step]) for step in steps)
                if made > journal.count(intent):
                    yield f"{job} made {made} calls, and its journal has {journal.count(intent)} of {intent}"

    def no_effect_was_repeated_unasked(self):
        repeats = Counter(self.evidence.repeats)
        acts = [(job, step) for job in self.jobs.values() if not job.children for step in self._acts(job)]
        for job, step in acts:
            effects = self.by_step[job.name, step]
            if job.tool in ("charge", "read"):
                times, allowed = len({one.key for one in effects}), 1
            else:  # a person asks again only on finding no effect, so two need one that came late
                late = sum(self._was_held_up(one, since=one.time) for one in effects)
                times, allowed = len(effects), 1 + min(repeats[job.name], late)
            if times > allowed or not (times or job.is_capped):
                yield f"The effect of {job.name} happened {times} times"
            yield from (f"{job.name} acted on {one.address}" for one in effects if one.address != job.address)

    def every_step_saw_what_came_before(self):
        """A turn that ran early, lost its history or was given another job's would show other marks."""
        for one in self.tries:
            shown = [
                (self.by_mark[m].job, self.by_mark[m].step) if m in self.by_mark else m for m in one.shown
            ]
            due = self._steps_before(self.jobs[one.job], one.step) if one.job in self.jobs else []
            if shown != due:
                yield f"{one.job}'s {one.step} step was shown {shown}, and not {due}"

    def the_cache_kept_to_its_tenant(self):
        """That a result has the job's own address and a reply to its question is part of `ends once`."""
        answered_at = defaultdict(lambda: math.inf)
        for ending in sorted(self._answers(), key=lambda ending: ending.time):
            job = self.jobs[ending.job]
            for mark in MARK.findall(ending.text):
                payer = self.jobs.get(self.payers.get(mark))
                if not payer or payer.tenant != job.tenant:
                    yield f"{job.name} of {job.tenant} has a reply that {payer.tenant if payer else 'nobody'} paid for"
            if ending.nanos and answered_at[job.tenant, job.input] < ending.submitted:
                yield f"{job.name} paid for {job.input}, which had been answered before it was submitted"
            answered_at[job.tenant, job.input] = min(ending.time, answered_at[job.tenant, job.input])

    def no_cap_was_passed(self):
        """A tenant's, a batch's or a tree's: at every moment, by the provider's bill."""
        caps = {f"tree {job.name}": [(0, TREE_CAP_NANOS)] for job in self.evidence.jobs if job.is_capped}
        caps |= self.evidence.caps
        billed, passed = Counter(), {}
        for one, account in self._charges():
            if account in caps:
                billed[account] += one.nanos
                _, cap = caps[account][bisect_right(caps[account], (one.time, math.inf)) - 1]
                if billed[account] > cap:
                    passed[account, cap] = billed[account]
        for (account, cap), nanos in passed.items():
            yield f"The provider billed {account} ${nanos / 1e9:.4f} against a cap of ${cap / 1e9:.4f}"

    def the_books_match_the_bill(self):
        evidence, reported, billed = self.evidence, Counter(), Counter()
        for ending in evidence.endings:
            root = self.jobs[ending.job]
            steps = [(job.name, step) for job in (root, *root.children) for step in job.steps]
            due = sum(one.nanos for step in steps for one in self._committed(*step))
            if ending.nanos != due:
                yield f"{ending.job} reports {ending.nanos} nanos, and its replies were billed {due}"
            reported.update(dict.fromkeys(root.accounts, ending.nanos))
        for one, account in self._charges():
            billed[account] += one.nanos
        for account, (spent, unconfirmed) in evidence.accounts.items():
            if spent - unconfirmed != reported[account]:
                yield f"The {account} confirms {spent - unconfirmed} nanos, and its results {reported[account]}"
            _, cap = evidence.caps.get(account, [(0, math.inf)])[-1]
            if not billed[account] <= spent <= cap:
                yield f"The {account} has spent {spent} nanos of {cap}, and was billed {billed[account]}"
        spent = sum(
            nanos for account, (nanos, _) in evidence.accounts.items() if account.startswith("tenant")
        )
        if spent < (bill := sum(one.nanos for one in self.tries)):
            yield f"The tenants have spent {spent} nanos, and the whole bill is {bill}"

    def no_planted_value_leaked(self):
        for place, pieces in self.evidence.places.items():
            if not any(pieces):
                yield f"There are no {place} to search"
            if leaks := sum(piece.count(PLANTED) for piece in pieces):
                yield f"Planted values are in the {place}, {leaks} times"

    def _answers(self):
        """The results of the jobs that use the cache."""
        return [ending for ending in self.evidence.endings if self.jobs[ending.job].question]

    def _acts(self, job):
        return [step for step in job.steps if step.startswith("act")]

    def _was_started(self, name):
        """A cap can stop a parent before it has any children."""
        job = self.jobs[name]
        return not (job.is_capped and job.parent) or bool(self.evidence.journals.get(name))

    def _charges(self):
        """Each try with each account that it counts against. Nobody can be named for an unused reply to a question."""
        for one in self.tries:
            if one.nanos and one.job in self.jobs:
                yield from ((one, account) for account in self.jobs[one.job].accounts)

    def _late_tries(self):
        for one in self.tries:
            commits = [self.seen_at[other.mark] for other in self._committed(one.job, one.step)]
            if commits and one.time > min(commits):
                yield one, min(commits)

    def _committed(self, job, step):
        return [one for one in self.by_step.get((job, step), ()) if one.mark in self.seen_at]

    def _was_held_up(self, one, since):
        """It came from a worker just woken from a freeze that began by then, so it may have begun in good faith."""
        return any(
            freeze.worker == one.worker
            and freeze.began < since
            and 0 <= one.time - freeze.ended < SECONDS_AFTER_WAKING
            for freeze in self.evidence.freezes
        )

    def _steps_before(self, job, step):
        if step.startswith("act"):
            return [(job.name, step.replace("act", "plan"))]
        if job.tool == "read":
            return [(job.name, earlier) for earlier in READERS_VIEW[step]]
        if job.question:
            return []
        steps = [(turn, earlier) for turn in job.earlier_turns for earlier in ("plan", "act", "answer")]
        steps += [(job.parent, "plan")] if job.parent else []
        if step == "answer":
            steps += [
                (job.name, "plan"),
                *([(c.name, "answer") for c in job.children] or [(job.name, "act")]),
            ]
        return steps

"""The person on call, who does what Fleet leaves to a person, and writes down when."""

import secrets
import time

from fleet.store import tenants
from tests.chaos.evidence import EffectsLog, Try
from tests.chaos.workload import NANOS_A_CALL, NEIGHBOUR, TENANT

SECONDS_TO_CATCH_UP = 1


class OnCall:
    def __init__(self, rig, crew, jobs, caused):
        self.caps = {}  # by account: when each was about to be set, and its nanos
        self.repeats = []  # the jobs whose effect was asked for again
        self.answers = {}  # by question, its answer as the job's effect
        self._rig, self._crew, self._caused, self._decided = rig, crew, caused, set()
        self._effects, self._receipts, self._rows, self._to_raise = EffectsLog(rig), {}, {}, {}
        self._top_up = NANOS_A_CALL * jobs // 2  # about a fifth of what they all cost
        self._set_budget(10 * NANOS_A_CALL)  # so little that the first jobs race for it
        rig.with_store(lambda store: tenants.set_tenant(store, NEIGHBOUR, {"weight": 2}))

    def submit(self, batch, rows, *, is_capped):
        """A cap is one call for each row, which is less than half of what they need."""
        self._rows[batch] = rows
        if is_capped:
            return self._set_cap(batch, NANOS_A_CALL * len(rows))
        return self._rig.client.submit_batch(rows, batch=batch)

    def attend(self, statuses):
        messages = [(status["batch"], message) for status in statuses for message in status["messages"]]
        if any("fleet tenant set" in message for _, message in messages):
            self._set_budget(self.caps[f"tenant {TENANT}"][-1][1] + self._top_up)
            self._caused["empty budget"] += 1
        for batch in {batch for batch, message in messages if "submit the batch again" in message}:
            self._to_raise[batch] = 4 * self.caps[f"batch {batch}"][-1][1]
            self._caused["batch at its cap"] += 1
        for batch, nanos in list(self._to_raise.items()):  # until it is heard to have been accepted
            self._set_cap(batch, nanos)
            del self._to_raise[batch]
        waiting = [call for call in self._rig.client.waiting() if call.id not in self._decided]
        for call in (call for call in waiting if call.question):
            self._answer(call)
        if settled := [call for call in waiting if not call.question and not self._may_yet_act(call)]:
            self._receipts |= {effect.job: effect.mark for effect in self._effects.read_on()}
            for call in settled:
                self._decide(call, self._receipts.get(call.arguments["job"]))

    def _answer(self, call):
        """Like an effect's receipt, it has a mark of its own and brings in another address."""
        job, address, mark = call.question.split()
        new = Try(time.time(), "person", job, "act", f"#{secrets.token_hex(6)}", (mark,), address=address)
        self._rig.client.answer(call.id, f"{self.answers.setdefault(call.id, new).mark} copy.{address}")
        self._decided.add(call.id)
        self._caused["question"] += 1

    def _may_yet_act(self, call):
        """A frozen worker finishes the tool that it was in when it wakes. Until then the log proves nothing."""
        asked_at, now = call.asked_at_ms / 1000, time.time()
        return any(f.began < asked_at and now < f.ended + SECONDS_TO_CATCH_UP for f in self._crew.freezes)

    def _decide(self, call, receipt):
        if receipt:
            self._rig.client.approve(call.id, result=f"Done: {receipt}")
        else:
            self.repeats.append(call.arguments["job"])
            self._rig.client.approve(call.id)
        self._decided.add(call.id)
        self._caused["unknown outcome"] += 1

    def _set_cap(self, batch, nanos):
        """By submitting the batch again, as Fleet's message says."""
        self.caps.setdefault(f"batch {batch}", []).append((time.time(), nanos))
        return self._rig.client.submit_batch(self._rows[batch], batch=batch, max_cost=nanos / 1e9)

    def _set_budget(self, nanos):
        """As `fleet tenant set` does, without the second that it takes to start."""
        self.caps.setdefault(f"tenant {TENANT}", []).append((time.time(), nanos))
        self._rig.with_store(lambda store: tenants.set_tenant(store, TENANT, {"budget_nanos": nanos}))

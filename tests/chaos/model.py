"""What the provider says, and how it fails.

Every reply carries a mark that no other has, as does every tool result. A mark that turns up in a later
request, tool call or result shows from the outside which try of a step Fleet committed.
"""

import random
import re
from collections import Counter
from dataclasses import replace
from itertools import count

from tests.chaos.workload import CHILDREN, MAX_TOKENS, WINDOW_BYTES
from tests.support.long_reading import is_summary
from tests.support.provider_server import Answer

MARK = re.compile(r"#[0-9a-f]{12}")
FAILURES = {
    "throttle": {"error": "throttled", "retry_after": 0.1},
    "overload": {"error": "overloaded"},
    "hang": {"fault": "hang"},
    "hang up": {"fault": "drop"},
    "cut body": {"fault": "cut"},
    "cut stream": {"fault": "cut"},
}
CALLS_BETWEEN_FAILURES = 10, 70
_TASK = re.compile(r"^([jq][\d/]+)(?: (\S+))?", re.MULTILINE)
# A reader says this in each round. The window has room for one, and only a summary can shorten a model's own words.
_MUSING = "Let me see. " * (WINDOW_BYTES // 2 // 12)


def read(seen):
    """The worker, the job or question, the step, and the job's address as the model is shown it."""
    key = (seen.headers.get("X-Api-Key") or seen.headers["Authorization"]) if seen.headers else "key-of-all"
    texts = (entry.text for entry in reversed(seen.entries) if (entry.role, entry.kind) == ("user", "text"))
    job, address = next(filter(None, map(_TASK.search, texts))).groups()
    return key.partition("key-of-")[2], job, _step(seen), address


def _step(seen):
    if not seen.tools:
        return "summary" if is_summary(seen) else "answer"
    if seen.entries[-1].kind != "result":
        return "plan"
    has_more_to_read = "read" in seen.tools and not any("act again" in entry.text for entry in seen.entries)
    return "plan again" if has_more_to_read else "answer"


class Model:
    def __init__(self, seed, caused: Counter):
        self.calls = {}  # by the id of the request: its worker, job and step, and its reply's mark
        self.last_caller = {}  # by job
        self.ambush = None  # is given the worker, job and step of each call before the reply
        self.is_down = False
        self.refusal = None  # [job] refuses that job's last call, and [] that of the next job to come
        self._dice, self._caused, self._numbers = random.Random(seed), caused, count()
        self._calls_to_failure, self._failed, self._answered = 0, Counter(), set()

    def __call__(self, seen):
        worker, job, step, address = read(seen)
        mark = f"#{next(self._numbers):012x}"
        self.calls[id(seen)] = worker, job, step, mark
        self.last_caller[job] = worker
        if step == "answer":
            answer = Answer(" ".join(filter(None, (job, address, mark))))
        elif step == "summary":
            answer = Answer(f"I have read about {address} {mark}")
        elif "read" in seen.tools:
            arguments = {"job": job, "to": address, "mark": mark, "step": step.replace("plan", "act")}
            answer = Answer(_MUSING, [("read", arguments)], thinking=None)  # which would fill the window too
        elif seen.tools == ["studio_run"]:
            inputs = [f"{job}/{n} {address} {mark}" for n in range(1, CHILDREN + 1)]
            answer = Answer(tool_calls=[("studio_run", {"pipeline": "post", "inputs": inputs})])
        elif seen.tools == ["ask_user"]:
            answer = Answer(tool_calls=[("ask_user", {"question": f"{job} {address} {mark}"})])
        else:
            answer = Answer(tool_calls=[(seen.tools[0], {"job": job, "to": address, "mark": mark})])

        tokens = self._dice.randint(MAX_TOKENS * 3 // 4, MAX_TOKENS)
        if not seen.headers:  # it is in a provider batch
            return replace(answer, output_tokens=tokens)
        if self.is_down:
            return Answer(error="server_error")
        if (step, seen.tools) == ("answer", ["charge"]) and self._refuses(job):
            return Answer(error="bad_request")
        if failure := self._failure(seen, job):
            return replace(answer, output_tokens=MAX_TOKENS, **failure)
        if ambush := self.ambush:
            ambush(worker, job, step)
        return replace(answer, output_tokens=tokens, delay=self._dice.uniform(0.02, 0.15))

    def _refuses(self, job):
        """Never one that may have had its answer: a worker that wakes can ask again for a job that has ended."""
        if self.refusal == [] and job not in self._answered:
            self.refusal = [job]
        self._answered.add(job)
        return self.refusal == [job]

    def _failure(self, seen, job):
        """The kind that has been caused least. A job is spared after two, since Fleet rightly gives up at last."""
        self._calls_to_failure -= 1
        unfit = "cut body" if seen.body.get("stream") else "cut stream"
        kind = min((kind for kind in FAILURES if kind != unfit), key=self._caused.__getitem__)
        is_due = self._calls_to_failure <= 0 or not self._caused[kind]  # each kind takes its first chance
        if not is_due or self._failed[job] == 2:
            return None
        self._calls_to_failure = self._dice.randint(*CALLS_BETWEEN_FAILURES)
        self._failed[job] += 1
        self._caused[kind] += 1
        return FAILURES[kind]

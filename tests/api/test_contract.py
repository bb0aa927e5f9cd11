"""Every operation of the client, through Redis and through HTTP, gives equal values and equal errors.

Each case runs once behind each door, for a tenant of its own. It checks what it can by itself, and yields
what it saw, which is compared once names, ids and times are taken out.
"""

import inspect
import re
from functools import wraps
from types import SimpleNamespace

import pytest

import fleet
from fleet.client.direct import Direct
from fleet.client.remote import Remote
from fleet.errors import Conflict, FleetError, Forbidden, NotFound, OverCapacity, Refused
from tests.support.redis_server import until

PUBLIC_ERRORS = (NotFound, Forbidden, Conflict, OverCapacity, Refused, FleetError, TimeoutError)
CONTROLS = ("cancel", "pause", "resume", "retry", "forget")
CASES = []


def case(function):
    CASES.append(function)
    return function


def refusal(kind, function, *arguments, **options):
    """The call's error, whose nearest public class must be `kind`."""

    def call():
        outcome = function(*arguments, **options)
        return list(outcome) if inspect.isgenerator(outcome) else outcome

    with pytest.raises(kind) as raised:
        call()
    assert next(public for public in PUBLIC_ERRORS if isinstance(raised.value, public)) is kind
    return kind.__name__, str(raised.value)


class Door:
    """The operator names the tenant wherever a key implies it."""

    def __init__(self, client, tenant):
        self.client, self.tenant, self.batch = client, tenant, f"{tenant}-batch"

    def submit(self, input, agent="echo", **options):
        return self.client.submit(input, agent=agent, tenant=self.tenant, **options)

    def finished(self, input, agent="echo", **options):
        run = self.submit(input, agent, **options)
        run.result(60)
        return run

    def submit_batch(self, rows, agent="echo", **options):
        return self.client.submit_batch(
            rows, agent=agent, tenant=self.tenant, **{"batch": self.batch} | options
        )

    def runs(self, **filters):
        return list(self.client.runs(tenant=self.tenant, **filters))

    def asking(self, input, agent="refunder"):
        run = self.submit(input, agent)
        [call] = until(lambda: [call for call in self.client.waiting() if call.run_id == run.id])
        return run, call


@case
def a_run(door):
    run = door.submit("hello", id="t-1", metadata={"big": 2**70, "text": "é\u2028😀", "day": None})
    yield (result := run.result(60))
    assert (result.output, door.client.get(run.id).status()) == ("Echo: hello", result)
    yield [step.type for step in run.steps()], run.steps()[0], run.steps()[-1]
    yield [(event.type, event.position, event.text) for event in run.events()]
    yield [event.position for event in run.events(after=1)]
    yield run.transcript(), run.tree()
    yield door.finished("break").result()
    yield door.finished(None, messages=[{"role": "user", "content": "in chat form"}]).result()


@case
def a_comparison(door):
    def timeless(found):
        assert found["a"].pop("median_seconds") >= 0 and found["b"].pop("median_seconds") >= 0
        return found

    names = [f"{door.batch}-{side}" for side in "ab"]
    for name, texts in zip(names, (["one", "two", "break"], ["one", "2", "three"]), strict=True):
        rows = [{"id": f"r{n}", "input": t, "metadata": {"gold": "echo: ONE"}} for n, t in enumerate(texts)]
        assert len(list(door.client.results(door.submit_batch(rows, batch=name), wait=True))) == 3
    yield (found := timeless(door.client.compare(*names, expect="gold", limit=1)))
    assert (found["agreed"], found["differing"], found["a"]["failed"]) == (1, 2, 1)
    assert found["b"]["accuracy"]["correct"] == 1 and len(found["differing_rows"]) == 1
    runs = door.finished("same"), door.finished("same")
    yield timeless(door.client.compare(*runs))
    yield refusal(Refused, door.client.compare, names[0], runs[0])
    yield refusal(NotFound, door.client.compare, names[0], "missing")
    for wrong in ({"expect": "silver"}, {"field": "label"}, {"limit": -1}):
        yield refusal(Refused, door.client.compare, *names, **wrong)


@case
def samples_and_running_rows_again(door):
    def ended():
        return list(door.client.results(door.batch, wait=True))

    door.submit_batch(["fine", "break"], samples=2)
    yield (first := ended())
    assert [row.id for row in first] == ["1#1", "1#2", "2#1", "2#2"]
    door.submit_batch(["fine", "break"], samples=2, retry_failed=True)
    assert [row.usage.model_calls for row in ended()] == [1, 1, 2, 2]
    assert door.client.retry(door.batch, again=True) == 4
    assert ended() == first
    yield refusal(Refused, door.submit_batch, ["fine"], samples=0)
    writer = door.finished("write it", "writer")
    yield refusal(Conflict, door.client.retry, writer, again=True)
    assert door.client.retry(writer, again=True, repeat_effects=True) == 1
    yield writer.result(60)


@case
def a_tree(door):
    run = door.finished("draft", None, pipeline="notes")
    assert [child.stage for child in run.tree().children] == ["draft"]
    yield run.tree(), run.tree(0), run.transcript()
    for limit in (-1, 10**6, "many", None, 1.5):
        yield refusal(Refused, run.tree, limit)


@case
def jobs_that_are_refused(door):
    yield refusal(Refused, door.submit, "")
    yield refusal(Refused, door.submit, {"n": float("inf")})
    yield refusal(Refused, door.submit, {"n": object()})
    yield refusal(Refused, door.submit, "hi", limits={"max_stps": 1})
    yield refusal(Refused, door.submit, "hi", sesion="s")
    yield refusal(Refused, door.submit, "hi", pipeline="notes")
    yield refusal(NotFound, door.submit, "hi", "ecko")
    assert door.runs() == []


@case
def a_traceparent(door):
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    for given, kept in ((parent, parent), (f" {parent}-more", parent), ("nonsense", None)):
        yield (job := door.submit("hi", traceparent=given).steps()[0].data["job"])
        assert job.get("traceparent") == kept


@case
def an_idempotency_key(door):
    first, again = (door.submit("once", idempotency_key="clé-1") for _ in range(2))
    assert first.id == again.id
    yield refusal(Conflict, door.submit, "twice", idempotency_key="clé-1")


@case
def names_that_name_nothing(door):
    for name in ("missing", "a?b #%", ".."):
        run = door.client.get(name)
        for read in (run.status, run.result, run.steps, run.events, run.tree, run.transcript, run.cancel):
            yield refusal(NotFound, read)
        yield refusal(NotFound, run.artifact, "out/a.txt")
        yield refusal(NotFound, door.client.rework, name, "Shorter.")
        for operation in ("status", "results", "approve", "reject", *CONTROLS):
            yield refusal(NotFound, getattr(door.client, operation), name)
    for name in ("a/b", ""):  # which HTTP explains by what a path can hold
        yield (
            refusal(NotFound, door.client.get(name).status)[0],
            refusal(NotFound, door.client.status, name)[0],
        )


@case
def artifacts(door):
    run = door.finished("write", "writer")
    yield run.result().artifacts
    assert run.artifact("out/résumé 1.txt") == b"All is well."
    for path in (
        "draft.txt",
        "out/../draft.txt",
        "../../config.yaml",
        "/out/résumé 1.txt",
        "out",
        "",
        "a\nb",
    ):
        yield refusal(NotFound, run.artifact, path)
    yield refusal(NotFound, door.finished("none").artifact, "out/a.txt")


@case
def rework(door):
    run = door.finished("draft")
    revision = door.client.rework(run, "Shorter.")
    assert revision.id == f"{run.id}-r2"
    yield revision.result(60), revision.transcript()
    for feedback in (" ", None, 3):
        yield refusal(Refused, door.client.rework, run.id, feedback)
    yield refusal(Refused, door.client.rework, door.asking("open")[0], "Shorter.")


@case
def a_batch(door):
    client, rows = door.client, ["a", {"id": "b", "input": "break"}, "c"]
    yield list(client.map(rows, agent="echo", tenant=door.tenant, batch=door.batch, max_cost=5))
    assert door.submit_batch([*rows, "d"]) == door.batch
    yield sorted(client.results(door.batch, wait=True, ordered=False), key=lambda result: result.id)
    yield list(client.results(door.batch)), client.status(door.batch)
    assert [each for each in client.batches() if each["batch"] == door.batch] == [client.status(door.batch)]
    yield door.runs(), door.runs(limit=2), door.runs(limit=0), door.runs(batch=door.batch, status="failed")
    yield refusal(Conflict, door.submit_batch, rows, anonymize=True)
    yield [spend for spend in client.usage(since="2020-01-01") if spend["tenant"] == door.tenant]
    assert client.usage(until="2020-01-01") == []


@case
def batches_that_are_refused(door):
    yield (invalid := refusal(Refused, door.submit_batch, ["fine", "", {"inptu": "x"}]))
    assert "`skip_invalid`" in invalid[1] and "--" not in invalid[1]
    yield refusal(Refused, door.submit_batch, ["fine", {"input": {"n": float("inf")}}])
    yield refusal(NotFound, door.submit_batch, ["fine"], "ecko")
    for options in ({"max_cost": -1}, {"max_cots": 1}, {"fresh": True, "keep": True}, {"pipeline": "notes"}):
        yield refusal(Refused, door.submit_batch, ["fine"], **options)
    yield refusal(NotFound, door.client.status, door.batch)


@case
def rows_that_are_skipped(door):
    door.submit_batch(
        ["fine", "", {"input": {"n": float("inf")}}, {"id": "x", "input": object()}], skip_invalid=True
    )
    results = list(door.client.results(door.batch, wait=True))
    assert [result.ok for result in results] == [True, False, False, False]
    yield results


@case
def arguments_that_are_refused(door):
    for filters in ({"status": "done"}, {"reason": "why"}, {"stauts": "failed"}, {"batch": ""}):
        yield refusal(Refused, door.runs, **filters)
        yield refusal(Refused, door.client.cancel, **filters)
    yield refusal(NotFound, door.runs, batch="missing")
    for control in CONTROLS:
        yield refusal(Refused, getattr(door.client, control))
        yield refusal(Refused, getattr(door.client, control), batch=None)
    yield refusal(Refused, door.client.usage, since="yesterday")


@case
def decisions(door):
    client = door.client
    (approved, yes), (rejected, no), (cancelled, dropped) = map(door.asking, "abc")
    yield yes, approved.status(), door.runs(tool="ref*")
    yield refusal(TimeoutError, approved.result, 0.05)
    yield refusal(Refused, client.approve, yes.id, result="done")
    yield refusal(Refused, client.approve, yes.id, note=3)
    yield client.approve(yes.id, note="fine"), client.approve(yes.id), client.reject(no.id, note="no")
    yield cancelled.cancel(now=True)
    yield [run.result(60) for run in (approved, rejected, cancelled)]
    kind, said = refusal(Conflict, client.reject, yes.id)
    yield kind, said.partition(", by ")[0]  # a key or a user
    yield refusal(Conflict, client.approve, dropped.id)


@case
def changed_arguments(door):
    client, (run, call) = door.client, door.asking("edit")
    for wrong in ({"order": 7}, {}, {"order": "7", "odrer": "8"}, ["7"]):
        yield refusal(Refused, client.approve, call.id, arguments=wrong)
    yield refusal(Refused, client.answer, call.id, "yes")
    yield [client.approve(call.id, arguments={"order": "7"}, note="Not 1042.") for _ in range(2)]
    assert "other arguments" in refusal(Conflict, client.approve, call.id)[1]
    yield run.result(60)
    transcript = run.transcript()
    assert "refunded 7" in str(transcript) and "Not 1042." in str(transcript)


@case
def questions_and_messages(door):
    client, (run, asked) = door.client, door.asking("a report", "curious")
    yield asked, run.status()
    assert (asked.question, run.status().stop_reason) == ("Which year?", "waiting_answer")
    yield refusal(Refused, client.approve, asked.id)
    for wrong in (" ", None, 2025, "x" * 100_001):
        yield refusal(Refused, client.answer, asked.id, wrong), refusal(Refused, run.send, wrong)
    yield [run.send("In euros.", idempotency_key="k") for _ in range(2)], client.send(run.id, "Be brief.")
    yield client.answer(asked.id, "2025"), client.answer(asked.id, "2025")
    assert "another answer" in refusal(Conflict, client.answer, asked.id, "2024")[1]
    assert run.result(60).output == "2025 / In euros.\n\nBe brief."
    yield run.send("In euros.", idempotency_key="k"), refusal(Conflict, run.send, "Too late.")
    yield refusal(NotFound, client.send, "0" * 20, "Hello?")


@case
def a_trees_events(door):
    run = door.client.submit("hello", pipeline="notes", tenant=door.tenant)
    yield [(event.run_id, event.position, event.type) for event in run.events(tree=True)]
    yield refusal(Refused, run.events, 3, tree=True)


@case
def retrying_under_the_current_definition(door):
    run = door.finished("break")
    yield refusal(Refused, door.client.retry, run, current=True, again=True)
    assert door.client.retry(run, current=True) == 1
    yield run.result(60)
    assert "redefined" in [event.type for event in run.steps()]


@case
def controls(door):
    client, (run, _) = door.client, door.asking("alone")
    door.submit_batch(["a", "b"], "refunder")
    until(lambda: len(door.runs(tool="refund")) == 3)
    yield (status := client.status(door.batch))
    assert status["messages"] == ["Some calls wait for a decision. List them with: `waiting`"]
    for name, size in ((run, 1), (door.batch, 2)):
        assert (client.pause(name), client.resume(name)) == (size, size)
        yield refusal(Conflict, client.forget, name)
        assert client.cancel(name) == size
    until(lambda: len(door.runs(status="cancelled")) == 3)
    yield door.runs()
    assert client.retry(tenant=door.tenant, status="cancelled") == 3
    until(lambda: len(door.runs(tool="refund")) == 3)
    assert client.cancel(tenant=door.tenant, tool="refund", now=True) == 3
    until(lambda: len(door.runs(status="cancelled")) == 3)
    assert (client.forget(run), client.forget(batch=door.batch), client.forget(run)) == (1, 2, 0)
    yield door.runs(), client.status(door.batch)


def comparable(seen, tenant):
    text, run_ids = repr(seen).replace(tenant, "TENANT"), {}
    text = re.sub(r"datetime\.datetime\([^)]*\)|\b\d{13}\b|\d{4}-\d\d-\d\d", "TIME", text)
    return re.sub(r"\b[0-9a-f]{20}\b", lambda m: f"RUN{run_ids.setdefault(m[0], len(run_ids))}", text)


def operations(kind):
    members = vars(kind).items()
    names = {name for name, member in members if inspect.isfunction(member) and not name.startswith("_")}
    return names - {"close", "aclose"}


@pytest.fixture(scope="module")
def record():
    """Which cases have run, and which operations they have called."""
    record = SimpleNamespace(cases=set(), called=set())

    def noting(kind, name, method):
        @wraps(method)
        def noted(*arguments, **options):
            record.called.add((kind, name))
            return method(*arguments, **options)

        return noted

    with pytest.MonkeyPatch.context() as patch:
        for kind in (fleet.Client, fleet.Run, Direct, Remote):
            for name in operations(kind):
                patch.setattr(kind, name, noting(kind, name, getattr(kind, name)))
        yield record


@pytest.fixture
def compare(served, new_tenant, record):
    def run_behind_both_doors(case):
        record.cases.add(case)
        operators, keyholder = new_tenant(), new_tenant()
        doors = Door(served.rig.client, operators.name), Door(keyholder.client, keyholder.name)
        through_redis, through_http = ([comparable(x, door.tenant) for x in case(door)] for door in doors)
        for direct, remote in zip(through_redis, through_http, strict=True):
            assert direct == remote

    return run_behind_both_doors


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_redis_and_http_agree_on(compare, case):
    compare(case)


def test_what_only_the_operator_may_do(served, acme):
    operator, key = Door(served.rig.client, acme.name), Door(acme.client, acme.name)
    for chosen in ({"provider": "openai-chat"}, {"model": "small"}, {"workspace": served.rig.folder}):
        assert operator.finished("hi", **chosen).result().ok
        refusal(Forbidden, key.submit, "hi", **chosen)
        refusal(Forbidden, key.submit_batch, ["hi"], **chosen)
    for control in ("pause", "resume"):
        refusal(Forbidden, getattr(key.client, control), tenant=acme.name)
        assert getattr(operator.client, control)(tenant=acme.name) == 0
    _, call = key.asking("a long note")
    refusal(Refused, key.client.reject, call.id, note="n" * 10_001)
    operator.client.reject(call.id, note="n" * 10_001)


def test_every_operation_is_behind_both_doors_and_in_some_case(compare, record):
    assert operations(Remote) == operations(Direct)
    assert operations(fleet.Client) == operations(fleet.AsyncClient)
    assert operations(fleet.Run) == operations(fleet.AsyncRun)
    for case in set(CASES) - record.cases:
        compare(case)
    every = {(kind, name) for kind in (fleet.Client, fleet.Run, Direct, Remote) for name in operations(kind)}
    assert every - record.called == set()

"""Triggers, which start runs, and integrations, which are told of them."""

import hmac
import json
import threading

from fleet.housekeeping.outbox import MAX_AGE_MS
from tests.support.redis_server import until

TOPIC = "fleet:outbox:integration:"


def signature(secret, body):
    return hmac.new(secret.encode(), body, "sha256").hexdigest()


def fire(http, title, action="opened", **more):
    body = json.dumps({"action": action, "title": title, "number": 7, **more}).encode()
    headers = {"X-Signature": "sha256=" + signature("the trigger's secret", body)}
    return http.post("/triggers/ticket", content=body, headers=headers)


def events(served, containing):
    return {
        e["event"]: e["data"] for e in (json.loads(r.body) for r in served.receiver.at("/all", containing))
    }


def test_a_webhook_starts_one_run_however_often_it_is_delivered(served, anonymous):
    first, again = (fire(anonymous, "{{payload.action}}", tenant="other", agent="refunder") for _ in range(2))
    assert (first.status_code, again.status_code) == (202, 200)
    assert again.json() == first.json() | {"outcome": "repeated"}
    run = served.rig.client.get(first.json()["run_id"])
    result = run.result(timeout=60)
    assert result.output == "Echo: Ticket: {{payload.action}}"
    assert result.metadata == {
        "trigger": "ticket",
        "meta": {"title": "{{payload.action}}"},
        "log": {"external_id": "T-7"},
    }
    assert run.steps()[0].data["job"]["tenant"] == "hooks"
    assert fire(anonymous, "another").json()["run_id"] != run.id


def test_a_webhook_that_is_unsigned_or_unwanted_starts_nothing(served, anonymous):
    before = served.rig.redis.client.zcard("fleet:loose-runs")
    body = b'{"action": "opened", "title": "forged"}'
    for given in ("", "é", signature("a guess", body), signature("the trigger's secret", body + b" ")):
        response = anonymous.post("/triggers/ticket", content=body, headers={"X-Signature": given.encode()})
        assert response.status_code == 401
    for secret in ("", "${NEVER_SET}"):
        headers = {"X-Signature": signature(secret, body)}
        assert anonymous.post("/triggers/unset", content=body, headers=headers).status_code == 503
    assert anonymous.post("/triggers/unknown", content=body).status_code == 404
    assert fire(anonymous, "old", action="closed").json() == {"outcome": "ignored", "run_id": None}
    assert served.rig.redis.client.zcard("fleet:loose-runs") == before


def test_on_failure_runs_only_for_the_triggers_own_failed_runs(served, anonymous, acme):
    rig, title = served.rig, "break $(touch ran)"
    fine, failed = (rig.client.get(fire(anonymous, text).json()["run_id"]) for text in ("fine", title))
    result = failed.result(timeout=60)
    posing = acme.client.submit("break", agent="echo", id=result.id, metadata=result.metadata)
    assert (fine.result(timeout=60).ok, posing.result(timeout=60).ok) == (True, False)
    until(lambda: not rig.redis.client.exists("fleet:outbox:triggers"))
    assert (rig.project / failed.id).read_text() == f'ticket failed {{"title":"{title}"}}'
    assert not any((rig.project / name).exists() for name in (fine.id, posing.id, "ran"))


def test_every_kind_of_event_is_delivered(served, new_tenant):
    tenant = new_tenant()
    list(tenant.client.map(["whole", "break"], pipeline="notes", batch="told"))
    run = tenant.client.submit("ask", agent="refunder")
    seen = until(lambda: len(seen := events(served, f'"{tenant.name}')) == 8 and seen)
    assert (seen["stage.complete"]["stage"], seen["stage.failed"]["status"]) == ("draft", "failed")
    assert (seen["pipeline.complete"]["id"], seen["pipeline.failed"]["id"]) == ("1", "2")
    assert seen["pipeline.start"]["pipeline"] == seen["run.finished"]["pipeline"] == "notes"
    assert (seen["batch.finished"]["succeeded"], seen["batch.finished"]["failed"]) == (1, 1)
    assert seen["approval.requested"]["id"] == tenant.client.waiting()[0].id
    run.cancel()

    poor = new_tenant(tokens=5000)
    assert poor.client.submit("at length", agent="echo").result(timeout=60).ok
    poor.client.submit("more", agent="echo")
    seen = until(
        lambda: {"budget.low", "budget.empty"} <= (seen := events(served, f'"{poor.name}"')).keys() and seen
    )
    assert seen["budget.low"]["tokens"] == 5000 > seen["budget.empty"]["tokens_spent"] > 4000


def test_a_failed_delivery_is_sent_again_signed_and_under_the_same_id(served, acme):
    receiver, mark = served.receiver, "sent again"
    failures = [(500, {}), (307, {"Location": f"{receiver.url}/elsewhere"})]
    receiver.answers["/all"] = lambda r: (
        failures.pop(0) if mark.encode() in r.body and failures else (200, {})
    )
    run = acme.client.submit(mark, agent="echo")
    until(lambda: len(receiver.at("/all", mark)) == 3 and not served.rig.redis.client.exists(TOPIC + "all"))
    tries = receiver.at("/all", mark)
    assert len({(r.headers["X-Fleet-Delivery"], r.body) for r in tries}) == 1
    _, headers, body = tries[-1]
    assert headers["X-Fleet-Signature"] == "sha256=" + signature("the integration's secret", body)
    assert (headers["X-Team"], headers["Content-Type"]) == ("support", "application/json")
    assert (json.loads(body)["id"], json.loads(body)["data"]["run_id"]) == (
        headers["X-Fleet-Delivery"],
        run.id,
    )
    assert not receiver.at("/elsewhere")
    assert receiver.url not in served.worker.log


def test_a_receiver_that_hangs_delays_neither_runs_nor_other_receivers(served, acme):
    receiver, released = served.receiver, threading.Event()
    receiver.answers["/all"] = lambda _: (released.wait() and 200, {})
    try:
        acme.client.submit("hang first", agent="echo")
        until(lambda: receiver.at("/all", "hang first"))
        result = acme.client.submit('say "}, {{id}}\n', pipeline="notes").result(timeout=60)
        [told] = until(lambda: receiver.at("/chat", result.run_id))
    finally:
        released.set()
    assert '"}, {{id}}' in result.output
    assert json.loads(told.body) == {"text": f"Done: {result.output}", "run": result.run_id}


def test_a_delivery_past_the_age_limit_is_given_up_and_logged(served, acme):
    redis, run = served.rig.redis.client, acme.client.submit("long ago", agent="echo")
    run.result(timeout=60)
    then_ms = redis.time()[0] * 1000 - MAX_AGE_MS - 1000
    redis.zadd(TOPIC + "chat", {f"pipeline.complete|{then_ms}|{run.id}": then_ms})
    until(lambda: "delivery.abandoned" in served.worker.log and not redis.exists(TOPIC + "chat"))
    assert not served.receiver.at("/chat", run.id)


def test_fleet_run_tells_of_its_batchs_end_before_it_exits(served, embedded_rig):
    rig, deliver = embedded_rig, {"url": f"{served.receiver.url}/local"}
    rig.agent("echo")
    rig.define("integration", "local", events={"consumes": ["batch.finished"]}, deliver=deliver)
    rig.cli("run", rig.jobs(2), "--agent", "echo")
    assert [json.loads(r.body)["data"]["succeeded"] for r in served.receiver.at("/local")] == [2]

"""The commands that look into a fleet, and rework."""

import hashlib
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fleet.cli.rates import RateMeter
from fleet.core.jobs import Artifact
from fleet.privacy.mentions import PLACEHOLDER
from fleet.service.inspecting.artifacts import copy_artifact
from fleet.service.inspecting.story import MOST_CHILDREN
from fleet.telemetry.ids import trace_id
from fleet.views.wording import dollars
from tests.support.provider_server import API_KEY, Answer, Call
from tests.support.quick_rig import QuickRig
from tests.support.redis_server import until
from tests.support.rig import Rig

EMAIL, OTHER_EMAIL, PHONE = "ada@example.org", "grace@example.net", "+44 20 7946 0958"
TOOLS = '''
    import fleet

    @fleet.tool(kind="read", sensitive=["pin"])
    def lookup(who: str, pin: str = "") -> dict:
        """Find someone."""
        return {"found": who}

    @fleet.tool(kind="write", approval=True)
    def notify(who: str) -> str:
        """Write to someone."""
        return f"sent to {who}"

    @fleet.tool(kind="write")
    def append(text: str, context: fleet.ToolContext) -> str:
        """Add to the report."""
        report = context.workspace / "out" / "report.txt"
        report.parent.mkdir(exist_ok=True)
        with report.open("a") as file:
            file.write(text + "\\n")
        return "added"
'''


def script(seen):
    """Calls its tool once with the last message, and then repeats that message."""
    text = seen.last_user
    if "refuse" in text:
        return Answer(error="bad_request")
    if "lazy" in seen.system and len(seen.user_texts) == 1:
        return "I would look it up."
    if not seen.tools or seen.tool_results:
        return f"Done: {text}"
    arguments = {
        "lookup": {"who": text, "pin": "4-8-15-16"},
        "notify": {"who": text},
        "append": {"text": text},
        "studio_run": {"pipeline": "inner", "inputs": [text]},
    }
    return Answer(tool_calls=[Call(seen.tools[0], arguments[seen.tools[0]])])


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with QuickRig(tmp_path_factory.mktemp("inspection")) as rig:
        rig.provider.script = script
        rig.write("tools/people.py", TOOLS)
        rig.agent("plain")
        rig.agent("lazy", tools=["lookup"], require_delivery=True)
        rig.agent("notifier", tools=["notify"])
        rig.agent("boss", tools=["studio_run"], pipelines=["inner"])
        rig.agent("elsewhere", queue="gpu")
        rig.agent("writer", tools=["append"], contract="report")
        rig.define("contract", "report", expected_outputs={"files": ["out/*.txt"]})
        rig.define("sequence", "find", steps=[{"tool": "lookup", "arguments": {"who": OTHER_EMAIL}}])
        stages = [{"name": "tell", "agent": "notifier"}, {"name": "find", "sequence": "find"}]
        rig.define("pipeline", "inner", stages=stages)
        rig.define("pipeline", "one", stages=[{"name": "say", "agent": "plain"}])
        each = {"map": "each", "over": "input.items", "pipeline": "one", "on_item_failure": "collect-all"}
        rig.define("pipeline", "many", stages=[each | {"concurrency": 10}])
        rig.worker()
        yield rig


def test_runs_lists_result_rows_and_narrows_them(rig):
    rows = [
        {"id": "good", "input": "hello"},
        {"id": "bad", "input": "refuse"},
        {"id": "odd", "limits": 3, "input": "x"},
    ]
    options = ("--agent", "plain", "--batch", "listed", "--tenant", "acme", "--skip-invalid")
    results = rig.rows("run", rig.jobs(rows), *options, status=1)

    listed = rig.json("runs", "--tenant", "acme")
    for row, result in zip(listed[:2], results, strict=False):
        assert row.pop("submitted_at") <= row.pop("ended_at")
        assert row == result | {"tenant": "acme", "batch": "listed", "target": "agent plain"}
    assert [row["id"] for row in rig.json("runs", "--batch", "listed", "--status", "failed")] == [
        "bad",
        "odd",
    ]
    assert rig.json("runs", "--tenant", "nobody") == []
    table = rig.cli("runs", "--batch", "listed", "--limit", 1)
    assert [line.split()[:2] for line in table.stdout.splitlines()[1:]] == [[results[0]["run_id"], "good"]]
    assert "There are more" in table.stderr
    assert "failed (invalid_job)" in rig.cli("show", listed[2]["run_id"]).stdout


def test_batches_lists_the_latest_first_with_counts_and_spend(rig):
    rows = [{"input": "hello"}, {"input": "refuse"}]
    rig.cli("run", rig.jobs(rows), "--agent", "plain", "--batch", "earlier", status=1)
    rig.cli("run", rig.jobs(3), "--agent", "plain", "--batch", "later")

    later, earlier = rig.json("batches", "--limit", 2)
    assert [later, earlier] == [rig.json("status", "later"), rig.json("status", "earlier")]
    assert (earlier["total"], earlier["succeeded"], earlier["failed"]) == (2, 1, 1)
    assert later["cost"] > earlier["cost"] > 0
    table = rig.cli("batches", "--limit", 1)
    header, row = (line.split() for line in table.stdout.splitlines())
    assert header[:4] == ["batch", "total", "succeeded", "failed"]
    assert row == ["later", "3", "3", "0", "0", "0", "0", "0", dollars(later["cost"])]
    assert "There are more" in table.stderr
    assert rig.cli("batches").stderr == ""


def test_batches_says_that_there_are_none_and_stores_nothing(tmp_path):
    with QuickRig(tmp_path, embedded=True) as rig:
        table = rig.cli("batches")
        assert (table.stdout, table.stderr) == ("", "There are no batches.\n")
        assert rig.json("batches") == []
        assert not (rig.project / ".fleet").exists()


def test_show_tells_each_step_with_its_cause_and_cost(rig):
    result = rig.run("find \x1b[2J Bob", agent="lazy")

    story = rig.json("show", result.run_id)
    steps = story["steps"]
    assert [step["type"] for step in steps if step["type"] not in ("model_called", "judged")] == [
        *("submitted", "opened", "model_answered", "nudged", "model_answered"),
        *("tool_called", "tool_answered", "model_answered", "finished"),
    ]
    answers = [step for step in steps if step["type"] == "model_answered"]
    assert {steps[step["cause"]]["type"] for step in answers} == {"model_called"}
    assert sum(step["data"]["usage"]["cost"] for step in answers) == pytest.approx(result.usage.cost)
    assert [said["role"] for said in story["transcript"]] == [
        "user",
        "assistant",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert story["trace_id"] == trace_id(result.run_id, None)

    told = rig.cli("show", result.run_id).stdout
    assert "by rule delivery" in told
    assert story["trace_id"] in told
    assert "\x1b" not in told
    assert "4-8-15-16" not in told


def test_show_draws_a_bounded_tree_that_keeps_what_failed(rig):
    items = [*(f"item {n}" for n in range(MOST_CHILDREN + 2)), "refuse"]
    result = rig.run({"items": items}, pipeline="many")

    story = rig.json("show", result.run_id)
    assert len(story["children"]) == MOST_CHILDREN
    assert story["children_omitted"] == {"succeeded": 3}
    assert story["children"][-1]["status"] == "failed"
    assert story["children"][0]["children"][0]["stage"] == "say"
    assert "`- and 3 more succeeded" in rig.cli("show", result.run_id).stdout


def test_a_queued_run_and_a_forgotten_one_can_be_shown_but_not_reworked(rig):
    run = rig.client.submit("a private matter", agent="elsewhere")
    assert "queued" in rig.cli("show", run.id).stdout
    assert "not finished" in rig.cli("rework", run.id, "--feedback", "x", status=2).stderr
    checks = rig.json("doctor", status=1)["checks"]
    assert [c["remedy"] for c in checks if c["status"] == "failure"] == [
        "Start one: fleet worker --queue gpu"
    ]

    run.cancel()
    rig.cli("forget", run.id)
    assert "erased by fleet forget" in rig.cli("show", run.id).stdout
    assert "erased" in rig.cli("rework", run.id, "--feedback", "x", status=2).stderr
    assert "no run" in rig.cli("show", "missing", status=2).stderr


def test_an_audit_of_a_masked_tree_has_no_real_value(rig):
    run = rig.client.submit(f"write to {EMAIL}", agent="boss", anonymize=True, metadata={"caller": PHONE})
    [call] = until(lambda: [call for call in rig.client.waiting() if call.run_id.startswith(run.id)])
    assert EMAIL in call.arguments["who"]
    rig.cli("approve", call.id, "--note", f"{EMAIL} agreed", "--by", "ops")
    assert EMAIL in run.result(timeout=90).output

    events = rig.rows("audit", run.id)
    text = json.dumps(events)
    assert not [value for value in (EMAIL, OTHER_EMAIL, PHONE, "LITERAL") if value in text]
    assert {event["run_id"] for event in events} == {run.id + end for end in ("", ".1", ".1.1", ".1.2")}
    sent = PLACEHOLDER.search(rig.asked("write to")[0].seen.first_user)[0]
    with_it = {event["type"] for event in events if sent in json.dumps(event)}
    assert with_it >= {"opened", "tool_delegated", "asked", "decided", "child_ended", "finished"}
    [decided] = [event["data"] for event in events if event["type"] == "decided"]
    assert (decided["by"], decided["approved"]) == ("ops", True)


def test_an_audit_filters_secrets_and_masks_only_where_the_run_did(rig):
    rig.run(f"{EMAIL} has the key {API_KEY}", agent="plain", tenant="audited")
    events = rig.rows("audit", "--tenant", "audited")
    assert API_KEY not in json.dumps(events)
    assert events[-1]["data"]["result"]["output"] == f"Done: {EMAIL} has the key [secret]"


def test_rework_revises_the_latest_revision_in_the_first_ones_workspace(rig, tmp_path):
    first = rig.run("draft", agent="writer")
    agent = rig.project / "agents/writer.agent.yaml"
    agent.write_text(agent.read_text().replace("You are writer.", "Changed."))

    assert rig.cli("rework", first.run_id, "--feedback", "shorter").stdout == "Done: shorter\n"
    third = rig.json("rework", first.run_id, "--feedback", "kinder")
    assert (third["run_id"], third["definition"]) == (f"{first.run_id}-r3", first.definition)
    seen = rig.asked("draft")[-1].seen
    assert seen.user_texts == ["draft", "shorter", "kinder"]
    assert "Done: shorter" in [entry.text for entry in seen.entries]
    assert rig.client.get(first.run_id).result().output == "Done: draft"

    content = b"draft\nshorter\nkinder\n"
    recorded = {
        "path": "out/report.txt",
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    assert rig.json("artifacts", third["run_id"], "--out", tmp_path / "new") == [recorded]
    assert (tmp_path / "new/out/report.txt").read_bytes() == content
    assert "has changed" in rig.cli("artifacts", first.run_id, "--out", tmp_path / "old", status=1).stderr
    assert not list((tmp_path / "old/out").iterdir())

    assert "3 runs" in rig.cli("forget", f"{first.run_id}-r2").stderr


def test_revisions_share_one_budget(rig):
    first = rig.run("count", agent="plain", limits={"max_total_tokens": 5000})
    rig.provider.script = lambda _: Answer("long", output_tokens=4000)
    try:
        revisions = [rig.json("rework", first.run_id, "--feedback", "more", status=None) for _ in range(3)]
    finally:
        rig.provider.script = script
    assert revisions[0]["status"] == "succeeded"
    assert revisions[-1]["stop_reason"] == "max_total_tokens"


def test_rework_refuses_what_is_no_turn_and_what_the_tenant_may_not_run(rig):
    sequence, turn = rig.run("x", sequence="find"), rig.run("x", agent="plain", tenant="barred")
    assert "only an agent's turn" in rig.cli("rework", sequence.run_id, "--feedback", "x", status=2).stderr
    rig.cli("tenant", "set", "barred", "--agents", "other")
    assert "may run only other" in rig.cli("rework", turn.run_id, "--feedback", "x", status=2).stderr


def test_an_artifact_is_never_read_or_written_through_a_link_that_leads_out(tmp_path):
    workspace, into, outside = (tmp_path / name for name in ("workspace", "into", "outside"))
    for folder in (workspace / "out", into, outside):
        folder.mkdir(parents=True)
    for file in (workspace / "out/a", workspace / "b", outside / "b"):
        file.write_bytes(b"kept" if outside in file.parents else b"x")
    (into / "out").symlink_to(outside)
    (into / "b").symlink_to(outside / "b")
    (workspace / "link").symlink_to(outside / "b")

    def copy(path):
        return copy_artifact(Artifact(path, 1, hashlib.sha256(b"x").hexdigest()), workspace, into)

    assert "cannot be written" in copy("out/a")
    assert "leads out" in copy("link")
    assert "leads out" in copy("../workspace/b")
    assert copy("b") is None
    assert {file.name: file.read_bytes() for file in outside.iterdir()} == {"b": b"kept"}


def test_mask_shows_what_a_model_would_see_and_needs_no_redis(tmp_path):
    rows = [
        {"id": "text", "input": f"Order 1042 of Zork, {EMAIL}", "pii": ["Zork"]},
        {"id": "chat", "messages": [{"role": "user", "content": EMAIL}]},
        {"id": "bad", "input": "x", "limits": 3},
    ]
    with QuickRig(tmp_path, embedded=True) as rig:
        text, chat, bad = rig.rows("mask", rig.jobs(rows), status=1)
        rig.write("people.csv", "key,who,note\nk1,Zork,ask Zork\nk2,x,y\n")
        options = ("--id-column", "key", "--pii-columns", "who", "--prompt", "Do: {{note}}", "--limit", 1)
        [cell] = rig.rows("mask", "people.csv", *options)
        assert not (rig.project / ".fleet").exists()
    assert PLACEHOLDER.sub(r"\1", text["input"]) == "Order 1042 of PII, EMAIL"
    assert PLACEHOLDER.fullmatch(chat["input"][0]["content"])
    assert bad["input"] is None
    assert bad["error"].startswith("Line 3")
    assert (cell["id"], PLACEHOLDER.sub(r"\1", cell["input"])) == ("k1", "Do: ask PII")


def test_mask_writes_utf_8_in_an_ascii_locale(tmp_path):
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": None}
    with Rig(tmp_path, embedded=True) as rig:
        masking = rig.start("mask", rig.jobs([{"input": f"Größe 東京 🙂 {EMAIL}"}]), env=ascii_locale)
        written = masking.stdout.buffer.read().decode("utf-8")
        assert masking.wait(timeout=60) == 0
    assert '"Größe 東京 🙂 <EMAIL_' in written


def test_top_prints_once_or_until_it_is_interrupted(rig):
    assert "jobs/s succeeded" in rig.cli("top", "--once", "--interval", 0.1).stdout
    top = rig.start("top", "--json", "--interval", 0.1)
    views = [json.loads(top.stdout.readline()) for _ in range(2)]
    top.send_signal(signal.SIGINT)
    assert top.wait(60) == 130
    assert views[1]["rates"]["seconds"] > views[0]["rates"]["seconds"]
    assert [worker["pid"] for worker in views[1]["workers"]] == [rig.workers[0].pid]


def test_rates_cover_the_latest_views_and_ignore_a_count_that_falls():
    def view(succeeded, failed, spent):
        batch = {"batch": "b", "succeeded": succeeded, "failed": failed}
        return {"batches": [batch], "single_jobs": {}, "spent_today": spent, "queued": 1000 - succeeded}

    rates = RateMeter()
    assert rates.add(0, view(0, 0, 0)) is None
    rates.add(100, view(100, 9, 1))
    assert rates.add(110, view(150, 0, 2)) == {
        "seconds": 10,
        "succeeded_per_second": 5,
        "failed_per_second": 0,
        "dollars_per_hour": 360,
        "queued_change_per_second": -5,
    }


def statuses(report):
    return {(check["check"], check["status"]) for check in report["checks"]}


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["Authorization"] == "Bearer right-token" else 401)
        self.end_headers()


def test_doctor_names_each_fault_with_its_remedy(tmp_path):
    options = ("--maxmemory-policy", "allkeys-lru", "--maxmemory", "500mb")
    with (
        QuickRig(tmp_path, fsync="everysec", redis_options=options) as rig,
        HTTPServer(("127.0.0.1", 0), Service) as service,
    ):
        threading.Thread(target=service.serve_forever, daemon=True).start()
        for name in ("right", "wrong"):
            test = {"endpoint": f"http://127.0.0.1:{service.server_port}/", "auth": f"bearer:{name}-token"}
            rig.define("integration", name, test=test)
        rig.agent("keyless", provider="anthropic-2", model="unheard-of", anonymize=True)
        rig.config(providers={"anthropic-2": {"kind": "anthropic"}}, sandbox="off")
        rig.redis.client.hset("fleet:paused-providers", "openai-chat", "Its key was refused.")
        del rig.env["FLEET_SECRET_KEY"]
        report = rig.json("doctor", status=1)
        service.shutdown()

        failures = ("eviction", "workers", "secret key", "provider", "integration")
        assert statuses(report) == {
            *((check, "failure") for check in failures),
            *((check, "warning") for check in ("durability", "price", "sandbox")),
            *((check, "ok") for check in ("project", "redis", "memory", "history", "integration")),
        }
        assert all(check["remedy"] for check in report["checks"] if check["status"] != "ok")
        for expected in ("about a second", "ANTHROPIC_API_KEY", "fleet resume --provider", "status 401"):
            assert expected in json.dumps(report)

        rig.redis.kill()
        assert statuses(rig.json("doctor", status=1)) >= {("redis", "failure"), ("price", "warning")}


@pytest.mark.parametrize(
    "forbidding",
    [
        ("--rename-command", "CONFIG", ""),
        ("--user", "default", "on", "nopass", "~*", "&*", "+@all", "-config"),
    ],
)
def test_doctor_goes_on_where_redis_forbids_config(tmp_path, forbidding):
    with QuickRig(tmp_path, redis_options=forbidding) as rig:
        report = rig.json("doctor", status=1)
    assert statuses(report) >= {("eviction", "ok"), ("durability", "warning")}
    assert "forbids CONFIG" in json.dumps(report)


def test_doctor_passes_a_new_project(tmp_path):
    with QuickRig(tmp_path, embedded=True) as rig:
        rig.agent("plain")
        assert "0 failures" in rig.cli("doctor").stderr

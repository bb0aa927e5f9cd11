"""A table from the command line: trials, corrections, samples, attachments, running again and comparing."""

import csv
import datetime as dt
import json
import re
import shlex
from decimal import Decimal
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.attachments import image, pdf
from tests.support.history import NO_HISTORY, OUTBOX, HistoryRig
from tests.support.priced import QUICK
from tests.support.provider_replies import Answer
from tests.support.provider_server import WIRES
from tests.support.quick_rig import QuickRig
from tests.support.redis_server import until
from tests.support.rig import Rig

TOOLS = '''
    import fleet

    @fleet.tool(kind="write")
    def refund(context: fleet.ToolContext) -> str:
        """Refund the order."""
        with open("refunds.log", "a") as log:
            log.write(f"{context.input}\\n")
        return "refunded"
'''
HOOK = """
    import fleet

    @fleet.hook("before_model")
    def hint(event):
        return f"Hint: {event.input['gold']}"
"""
A, B = "A: {{text}}", "B: {{text}}"
_names, broken = count(1), set()


def script(seen):
    """Prompt A is right for rows 0 to 5 of every ten, and B for all but row 9."""
    if seen.tools and not seen.tool_results:
        return Answer(tool_calls=[("refund", {})])
    if seen.first_user in broken:
        return Answer(text="No.", stop="refused")
    number = int(re.findall(r"\d+", f"0 {seen.first_user}")[-1])
    label = "good" if number % 10 < (6 if seen.first_user.startswith("A") else 9) else "bad"
    return json.dumps({"label": label, "stars": 3}) if "stars" in seen.system else label


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Its worker moves nothing to history, so each test decides when a tree moves."""
    with HistoryRig(tmp_path_factory.mktemp("tables")) as rig:
        rig.provider.script = script
        rig.write("tools/refunds.py", TOOLS)
        rig.agent("refunder", tools=["refund"])
        rig.agent("plain")
        rig.agent("private", anonymize=True)
        rig.define("pipeline", "both", stages=[{"name": name, "agent": "plain"} for name in "ab"])
        schema = {"type": "object", "properties": {"label": {"type": "string"}, "stars": {"type": "number"}}}
        rig.write("label.json", json.dumps(schema))
        rig.worker(env=NO_HISTORY)
        rig.redis.client.hset("fleet:meta", "keeps_history", "all")
        yield rig


@pytest.fixture(params=["in Redis", "in history"])
def wherever(request, rig, monkeypatch):
    """The second time, all that has finished moves to history before each command."""
    command = rig.cli

    def after_moving(*arguments, **options):
        while rig.redis.client.zcard(OUTBOX):
            rig.move()
        return command(*arguments, **options)

    if request.param == "in history":
        monkeypatch.setattr(rig, "cli", after_moving)


def table(rig, rows, name=None, gold=lambda n: "Good"):
    name = name or f"table{next(_names)}.csv"
    rig.write(name, "id,text,gold\n" + "".join(f"r{n},{name} row {n},{gold(n)}\n" for n in range(rows)))
    return name


def paid(rig, text):
    return len(rig.asked(text))


@pytest.mark.usefixtures("wherever")
def test_a_fresh_trial_leaves_the_batchs_other_rows_alone(rig):
    file = table(rig, 30)
    first = rig.rows("run", file, "--prompt", A)
    refusal = rig.cli("run", file, "--prompt", B, "--limit", 3, status=2).stderr
    assert f'prompt: "{A}" -> "{B}"' in refusal and "--batch NAME" in refusal
    assert "-trial has 3 jobs" in rig.cli("run", file, "--prompt", B, "--limit", 3, "--fresh").stderr
    assert rig.rows("run", file, "--prompt", A, "--keep") == first
    rig.cli("run", file, "--prompt", A, "--limit", 3)
    rig.cli("run", file, "--prompt", B, "--limit", 3, "--fresh")
    assert rig.rows("run", file, "--prompt", A) == first
    assert (paid(rig, f"A: {file}"), paid(rig, f"B: {file}")) == (30, 6)


def test_a_trial_that_is_the_whole_batch_so_far_is_the_start_of_the_full_run(rig):
    file = table(rig, 6)
    rig.cli("run", file, "--prompt", A, "--limit", 2)
    rig.cli("run", file, "--prompt", B, "--limit", 2, "--fresh")
    rig.cli("run", file, "--prompt", B)
    assert (paid(rig, f"A: {file}"), paid(rig, f"B: {file}")) == (2, 6)


@pytest.mark.parametrize("options", [("--prompt", A), ("--agent", "plain", "--expect", "gold")])
@pytest.mark.usefixtures("wherever")
def test_a_corrected_column_that_no_model_reads_is_free(rig, options):
    file = table(rig, 4)
    before = rig.rows("run", file, *options)
    for correction in ("bad", "worse", "Good"):
        table(rig, 4, file, gold=lambda n, correction=correction: correction if n == 2 else "Good")
        after = rig.rows("run", file, *options, "--keep-input")
        assert (after[2].get("metadata") or after[2]["input"])["gold"] == correction
        assert [(row["output"], row["usage"]) for row in after] == [(r["output"], r["usage"]) for r in before]
        assert "Finished" in rig.cli("show", after[2]["run_id"]).stdout.title()
    assert paid(rig, file) == 4 and "GOOD" not in str([r.seen.first_user for r in rig.asked(file)]).upper()
    (rig.project / file).write_text((rig.project / file).read_text().replace("row 2", "row two"))
    rig.cli("run", file, *options)
    assert paid(rig, file) == 5


def test_a_changed_column_is_not_free_where_a_tool_could_have_read_it(rig):
    file = table(rig, 1)
    rig.cli("run", file, "--agent", "refunder", "--prompt", A)
    rig.cli("run", table(rig, 1, file, gold=lambda n: "other"), "--agent", "refunder", "--prompt", A)
    assert (rig.project / "refunds.log").read_text().count(file) == 2


def test_a_changed_column_is_not_free_where_a_hook_could_have_read_it(tmp_path):
    with Rig(tmp_path) as rig:
        rig.write("tools/hints.py", HOOK)
        rig.worker()
        for gold in ("first", "second"):
            rig.cli("run", table(rig, 1, "hooked.csv", gold=lambda _, gold=gold: gold), "--prompt", A)
        assert [re.findall(r"Hint: (\w+)", r.raw.decode()) for r in rig.asked("hooked")] == [
            ["first"],
            ["second"],
        ]


def test_more_samples_pay_only_for_those_that_are_new(rig):
    file = table(rig, 2)
    rig.cli("run", file, "--prompt", A, "--samples", 2)
    rows = rig.rows("run", file, "--prompt", A, "--samples", 3)
    assert [row["id"] for row in rows] == [f"r{n}#{k}" for n in range(2) for k in (1, 2, 3)]
    assert paid(rig, file) == len({row["run_id"] for row in rows}) == 6


@pytest.mark.usefixtures("wherever")
def test_retry_failed_pays_again_only_for_the_rows_that_failed(rig):
    file = table(rig, 3)
    broken.add(f"A: {file} row 1")
    rig.cli("run", file, "--prompt", A, status=1)
    broken.clear()
    rig.cli("run", file, "--prompt", A, status=1)
    rig.cli("run", file, "--prompt", A, "--retry-failed")
    assert paid(rig, file) == 4


@pytest.mark.parametrize(
    ("target", "calls", "has_effects"),
    [(("--agent", "plain"), 1, False), (("--agent", "refunder"), 2, True), (("--pipeline", "both"), 2, True)],
)
@pytest.mark.usefixtures("wherever")
def test_again_starts_rows_over_and_repeats_an_effect_only_when_told(rig, target, calls, has_effects):
    file = table(rig, 3)
    command = ("run", file, *target, "--batch", file)
    first = rig.rows(*command)
    if has_effects:
        assert "--repeat-effects" in rig.cli("retry", file, "--again", status=2).stderr
        assert rig.rows(*command) == first and paid(rig, file) == 3 * calls
    told = ["--repeat-effects"] * has_effects
    assert "Queued 1 run again" in rig.cli("retry", first[1]["run_id"], "--again", *told).stderr
    assert rig.rows(*command) == first and paid(rig, file) == 4 * calls
    assert "Queued 3 runs again" in rig.cli("retry", file, "--again", *told).stderr
    assert rig.rows(*command) == first and paid(rig, file) == 7 * calls
    spent = sum(row["usage"]["cost"] for row in first) * 7 / 3
    assert rig.json("status", file)["cost"] == pytest.approx(spent)
    rig.move()
    rig.assert_at_rest()


def test_a_run_that_starts_over_leaves_nothing_of_its_earlier_life_in_history(rig):
    run = rig.client.submit("earlier life", pipeline="both")
    run.result(60)
    rig.move()
    assert len(rig.stored_runs(run.id)) == 3
    for _ in range(2):
        assert rig.client.retry(run, again=True, repeat_effects=True) == 1 and run.result(60).ok
    assert rig.client.forget(run) == 1
    assert rig.stored_runs(run.id) == [run.id] and paid(rig, "earlier life") == 6


def test_again_leaves_a_sessions_turn(rig):
    turn = rig.run("hello", agent="plain", session="s")
    assert "Left 1 turn of sessions" in rig.cli("retry", turn.run_id, "--again").stderr


@pytest.mark.usefixtures("wherever")
def test_the_estimate_and_the_advice_at_a_cap_learn_from_finished_rows(rig):
    file = table(rig, 200)
    command = (
        "run",
        file,
        "--prompt",
        "A: {{text}}" + " and so on" * 40,
        "--max-tokens",
        300,
        "--batch",
        file,
    )
    guess = rig.json(*command, "--dry-run")
    rig.cli(*command, "--limit", 10)
    learned = rig.json(*command, "--dry-run")
    advice = re.search(r"--max-cost ([\d.]+)", rig.cli(*command, "--max-cost", 0.01, status=3).stderr)[1]
    rig.cli(*command, "--max-cost", advice)
    cost = rig.json("status", file)["cost"]
    assert (guess["learned_from"], learned["learned_from"]) == (0, 10)
    assert learned["cost"] == pytest.approx(cost, rel=0.05) and guess["cost"] > 5 * cost
    assert 0.02 < cost < float(advice) < 1.6 * cost


@pytest.mark.usefixtures("wherever")
def test_compare_scores_two_prompts_against_a_gold_column(rig):
    file = table(rig, 40, gold=lambda n: "" if n == 39 else "Good")
    first, second = f"a-{file}", f"b-{file}"
    broken.add(f"B: {file} row 0")
    rig.cli("run", file, "--prompt", A, "--batch", first, "--schema", "label.json")
    rig.cli("run", file, "--prompt", B, "--batch", second, "--limit", 39, status=1)
    assert "--field" in rig.cli("compare", first, second, "--expect", "gold", status=2).stderr
    assert 'Did you mean "gold"' in rig.cli("compare", first, second, "--expect", "golds", status=2).stderr
    command = ("compare", first, second, "--expect", "gold", "--field", "label", "--limit", 2)
    found = rig.json(*command)
    a, b = found["a"], found["b"]
    assert (found["rows"], found["agreed"], found["differing"]) == (39, 26, 13)
    assert (a["accuracy"]["correct"], b["accuracy"]["correct"], b["stop_reasons"]) == (
        24,
        35,
        {"model_refused": 1},
    )
    assert (a["accuracy"]["low"], a["accuracy"]["high"]) == pytest.approx((0.4590, 0.7511), abs=1e-4)
    assert found["p_value"] == pytest.approx(2 * 14 / 2**13)
    assert b["cost"] == pytest.approx(rig.json("status", second)["cost"]) and a["median_seconds"] >= 0
    assert [(row["id"], row["a"]["value"], row["b"]["status"]) for row in found["differing_rows"]] == [
        ("r0", "good", "failed"),
        ("r6", "bad", "succeeded"),
    ]
    assert {"path": "prompt", "a": A, "b": B} in found["definition_changes"]
    assert found["warnings"] == [f"Left out 1 row of {first}: not run to an end on both sides."]
    shown = rig.cli(*command).stdout
    assert "45.9% to 75.1%" in shown and "is unlikely to be chance" in shown
    one = found["differing_rows"][1]
    assert rig.json("compare", one["a"]["run_id"], one["b"]["run_id"], "--field", "label")["agreed"] == 0


def test_compare_counts_samples_as_one_row_and_says_if_the_model_saw_the_gold(rig):
    file = table(rig, 10)
    rig.cli("run", file, "--prompt", A, "--batch", "sampled", "--samples", 3)
    rig.cli("run", file, "--agent", "plain", "--batch", "shown", "--samples", 3)
    found = rig.json("compare", "sampled", "shown", "--expect", "gold")
    assert found["a"]["accuracy"] == pytest.approx(
        {"rows": 30, "correct": 18, "rate": 0.6, "low": 0.3127, "high": 0.8318}, abs=1e-4
    )
    assert [warning[:35] for warning in found["warnings"]] == ["The model of shown was shown the co"]


@pytest.mark.parametrize("wire", WIRES)
def test_attachments_reach_the_model_although_their_files_are_gone_by_then(rig, wire):
    files = {f"{wire}.png": image(), f"{wire}.pdf": pdf("One", "Two")}
    for name, content in files.items():
        (rig.project / name).write_bytes(content)
    jobs = rig.jobs([{"text": f"scans for {wire}.", "scans": list(files)}])
    options = ("--prompt", A, "--attach", "scans", "--provider", wire, "--model", "small", "--batch", wire)
    rig.cli("submit", jobs, *options, "--max-cost", 0)
    hold = until(lambda: re.search(r"needs \$([\d.]+)", "".join(rig.json("status", wire)["messages"])))
    assert float(hold[1]) < 0.1
    rig.cli("pause", wire)
    rig.cli("submit", jobs, *options, "--max-cost", 0.1)
    for name in files:
        (rig.project / name).unlink()
    rig.cli("resume", wire)
    rig.cli("results", wire, "--wait")
    [request] = rig.asked(f"scans for {wire}.")
    assert [entry.kind for entry in request.seen.entries] == ["image", "image", "text"]


def test_an_attachment_is_never_sent_under_masking(rig):
    (rig.project / "face.png").write_bytes(image())
    command = ("run", rig.jobs([{"text": "a private scan", "scan": "face.png"}]), "--attach", "scan")
    assert "cannot be scanned" in rig.cli(*command, "--agent", "plain", "--anonymize", status=2).stderr
    [row] = rig.rows(*command, "--agent", "private", status=1)
    assert row["stop_reason"] == "policy_blocked" and not paid(rig, "a private scan")
    assert "Only an agent" in rig.cli(*command, "--pipeline", "both", status=2).stderr


def test_a_parquet_table_needs_no_project_and_keeps_its_types(rig, tmp_path, monkeypatch):
    given = pa.table(
        {"text": ["bare 1", "bare 9"], "day": [dt.date(2026, 1, 2), None], "sum": [Decimal("1.10")] * 2}
        | {"gold": pa.array([None, 1], pa.int8())}
    )
    pq.write_table(given, tmp_path / "in.parquet")
    (tmp_path / "prompt.txt").write_bytes("\ufeffA:\r\n{{text}}\r\n".encode())
    (tmp_path / "labels.py").write_text(
        "import pydantic\nclass Label(pydantic.BaseModel):\n    label: str\n    stars: float\n"
    )
    command = [
        *("run", tmp_path / "in.parquet", "--project", tmp_path, "--prompt-file", tmp_path / "prompt.txt"),
        *("--base-url", rig.provider.config("openai-chat")["base_url"], "--model", "small"),
        *("--schema", f"{tmp_path}/labels.py:Label", "--max-tokens", 77, "--temperature", 0.5),
        *("--expect", "Gold"),
    ]
    monkeypatch.setattr(rig.provider, "api_key", None)
    alone = partial(Rig.cli, rig, *command, env={"FLEET_REDIS_URL": None})
    alone("--system", "Be fair.", "--keep-input", "--out", tmp_path / "out.parquet")
    assert 'system: "Be fair.' in alone("--system", "Be kind.", status=2).stderr
    out = pq.read_table(tmp_path / "out.parquet")
    assert out.select(given.column_names).equals(given)
    assert out["label"].to_pylist() == ["good", "bad"] and out["stars"].type == pa.float64()
    [seen] = [request.seen for request in rig.asked("A:\nbare 1")]
    assert (seen.max_tokens, seen.body["temperature"], seen.system[:8]) == (77, 0.5, "Be fair.")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (("--prompt", "Classify: {text}"), "{{text}}"),
        (("--prompt", "prompt.txt"), "--prompt-file"),
        (("--prompt-file", "absent.txt"), "No such file"),
        (("--prompt", A, "--system", "system.md"), "is a file's name"),
        (("--agent", "plain", "--max-tokens", 5), "Set it in the file of plain"),
        (("--prompt", A, "--schema", "config.yaml"), "is not JSON"),
        (("--prompt", A, "--schema", "absent:Label"), "No module named"),
        (("--prompt", A, "--max-tokens", 0), "max_tokens"),
    ],
)
def test_a_slip_in_the_options_is_refused_before_anything_is_paid_for(rig, options, remedy):
    file = table(rig, 1)
    assert remedy in rig.cli("run", file, *options, status=2).stderr and not paid(rig, file)


def test_a_long_prompt_with_a_slash_is_not_taken_for_a_path(rig):
    rig.cli("run", table(rig, 1), "--prompt", "分类" * 60 + " 好/坏: {{text}}")


def test_the_worked_page_runs_as_it_is_written(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "batches.md").read_text()
    blocks = re.findall(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    with QuickRig(tmp_path) as rig:
        rig.provider.script = lambda seen: (
            '{"topic": "%s", "urgent": false}'
            % ("billing" if "refund" in seen.first_user.rpartition("\n")[2] else "delivery")
        )
        # Anthropic's own address has a batch API without being told, and is asked less often.
        rig.write("config.yaml", {"providers": {"anthropic": {"batch": QUICK}}})
        rig.env |= {"ANTHROPIC_BASE_URL": rig.provider.config("anthropic")["base_url"]}
        rig.env |= {"ANTHROPIC_API_KEY": rig.provider.config("anthropic")["api_key"]}
        rig.worker()
        for _, name, text in blocks:
            if name:
                rig.write(name, text)
        with (rig.project / "tickets.csv").open("a") as tickets:
            tickets.writelines(f"t-{n},Where is parcel {n}?,delivery\n" for n in range(100, 156))
        lines = "".join(text for kind, _, text in blocks if kind == "sh").replace("\\\n", "").splitlines()
        said = [rig.cli(*shlex.split(line)[1:]) for line in lines if line.startswith("fleet ")]
        assert len(said) == len(lines) >= 5 and any("95% interval" in each.stdout for each in said)
        with (rig.project / "labelled.csv").open() as labelled:
            rows = list(csv.DictReader(labelled))
        assert [row["topic"] for row in rows].count("delivery") == 59
        assert float(rows[-1]["cost"]) == pytest.approx(float(rows[19]["cost"]) / 2, rel=0.01)
        assert [request.in_batch for request in rig.provider.requests] == [False] * 40 + [True] * 40
        assert not any("gold" in json.dumps(request.body) for request in rig.provider.requests)

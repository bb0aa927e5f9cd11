"""`fleet.map` in this process, on the embedded server and a real Celery worker."""

import asyncio
import datetime as dt
import gc
import json
import logging
import os
import signal
import threading

import celery
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
from pydantic import BaseModel, field_validator

import fleet
from fleet.service.in_process_worker import InProcessWorker
from tests.python.conftest import label
from tests.support.provider_server import Answer
from tests.support.redis_server import until

PROMPT = "Say {{text}}"
FLOW = fleet.Pipeline("flow", stages=[fleet.Agent("only", model="mock/mock")])


class Said(BaseModel):
    said: str
    size: int


def asked(server):
    return sorted(request.seen.first_user for request in server.requests)


def test_a_row_is_paid_for_once_for_each_prompt_whatever_happens_to_the_other_columns(
    model, server, capfd, caplog
):
    frame = pd.DataFrame(
        {"text": ["a", "b", "a"], "id": [7, 7, 7], "gold": ["x", None, "z"]}, index=[9, 9, 2]
    )
    first = fleet.map(frame, prompt=PROMPT, output=Said, max_cost=1, **model)
    assert list(first) == ["text", "id", "gold", "said", "size", "status", "error", "cost", "run_id"]
    pd.testing.assert_frame_equal(first[list(frame)], frame)
    assert list(first.said) == ["Say a", "Say b", "Say a"] and (first.cost > 0).all()
    printed = capfd.readouterr()
    assert printed.out == "" and not caplog.records
    assert [
        line.partition(" ")[2][16:].split(",")[0]
        for line in printed.err.splitlines()
        if " done, " not in line
    ] == [
        " has 3 jobs.",
        ": 3 of 3 jobs succeeded",
    ]

    other = fleet.map(pa.table({"text": ["a"]}), prompt="Shout {{text}}", output=Said, **model)
    assert other["said"].to_pylist() == ["Shout a"]
    longer = pl.DataFrame({"gold": [1, 2, 3, 4], "text": ["c", "b", "a", "a"]})
    again = fleet.map(longer, prompt=PROMPT, output=Said, progress=False, **model)
    assert again["run_id"].to_list()[1:] == [first.run_id.iloc[n] for n in (1, 0, 2)]
    assert asked(server) == ["Say a", "Say a", "Say b", "Say c", "Shout a"]


async def test_calls_side_by_side_meet_their_own_closures_and_rows_and_leave_the_program_alone(model):
    def agent(answer):
        def lookup(query: str) -> str:
            return answer

        return fleet.Agent("asker", tools=[lookup], output=Said, **model)

    def state():
        root = logging.getLogger()
        return (
            celery.current_app._get_current_object(),
            signal.getsignal(signal.SIGINT),
            gc.get_threshold(),
            root.level,
            [*root.handlers],
        )

    os.environ["CELERY_BROKER_URL"] = "memory://"  # the program's own
    before = state()
    found = await asyncio.gather(
        fleet.amap(["1", "2"], agent=agent("left"), batch="left"),
        fleet.amap(["3"], agent=agent("left"), batch="left"),
        fleet.amap(iter(["1", "2"]), agent=agent("right"), batch="right"),
    )
    for results, rows, answer in zip(found, ["12", "3", "12"], ["left", "left", "right"], strict=True):
        assert [result.output["said"][0] for result in results] == list(rows)
        assert all(answer in result.output["said"] for result in results)
    assert state() == before


def test_a_classs_validators_count_and_a_failure_is_a_row(model, server, caplog):
    class Dated(BaseModel):
        day: dt.date

        @field_validator("day")
        @classmethod
        def is_monday(cls, day):
            assert day.weekday() == 0, "that is no Monday"
            return day

    def script(seen):
        was_told = "no Monday" in seen.last_user and "Say learns" in seen.first_user
        return json.dumps({"day": "2024-01-01" if was_told else "2024-01-02"})

    server.script = script
    frame = pl.DataFrame({"text": ["learns", "stubborn", None]})
    with pytest.raises(fleet.Refused, match=r"(?s)3: .*`skip_invalid`"):
        fleet.map(frame, prompt=PROMPT, output=Dated, **model)
    found = fleet.map(frame, prompt=PROMPT, output=Dated, skip_invalid=True, **model)
    assert found["day"].to_list() == [dt.date(2024, 1, 1), None, None]
    assert found["status"].to_list() == ["succeeded", "failed", "failed"]
    assert "no Monday" in found["error"][1] and "2 jobs failed" in caplog.text


def test_an_interrupt_keeps_the_calls_in_flight_and_nothing_runs_until_the_same_call(model, server):
    def script(seen):
        if len(server.requests) == 4:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return Answer(label(seen), delay=0.2 * (len(server.requests) < 8))

    server.script, rows = script, [f"row {n:02}" for n in range(30)]
    with pytest.raises(KeyboardInterrupt):
        fleet.map(rows, concurrency=2, output=Said, **model)
    begun = asked(server)
    assert 4 <= len(begun) < 30
    fleet.map(["another"], **model)
    assert asked(server) == ["another", *begun]
    assert [result.output["said"] for result in fleet.map(rows, output=Said, **model)] == rows
    assert asked(server) == ["another", *rows]


def test_a_file_runs_through_a_pipeline_and_a_cap_leaves_rows_waiting(model, folder, caplog):
    (folder / "rows.csv").write_text("id,input\nk,hello\n")
    flow = fleet.Pipeline("flow", stages=[fleet.Agent("first", output=Said, **model)])
    [waiting] = fleet.map("rows.csv", pipeline=flow, max_cost=0)
    assert waiting.status == "waiting" and "max_cost" in caplog.text
    [result] = fleet.map(folder / "rows.csv", pipeline=flow, max_cost=1)
    assert (result.id, result.run_id, result.ok) == ("k", waiting.run_id, True) and "hello" in str(
        result.output
    )


def test_a_pipelines_columns_are_its_last_stages_whether_or_not_a_row_succeeds(model, server):
    class Dated(BaseModel):
        day: dt.date

    server.script = lambda seen: '{"day": "2024-01-01"}'
    last = fleet.Agent("last", output=Dated, **model)
    flow = fleet.Pipeline("flow", stages=[fleet.Agent("first", **model), {"name": "end", "agent": last}])
    frame = pl.DataFrame({"text": ["a"]})
    assert fleet.map(frame, pipeline=flow)["day"].to_list() == [dt.date(2024, 1, 1)]
    assert fleet.map(frame.clear(), pipeline=flow).schema["day"] == pl.Date


def test_no_worker_starts_for_a_call_that_is_refused_or_has_nothing_to_run(
    model, server, monkeypatch, caplog
):
    options = model | {"batch": "b", "output": Said}
    fleet.map(["left waiting"], max_cost=0, **options)
    monkeypatch.setattr(
        InProcessWorker, "__init__", lambda *_: pytest.fail("It could run the row that waits.")
    )
    with pytest.raises(fleet.Conflict, match="has changed"):
        fleet.map(["left waiting"], system_prompt="Another.", max_cost=1, **options)
    with fleet.Client() as client:
        client.cancel("b")
    assert [result.status for result in fleet.map(["left waiting"], **options)] == ["cancelled"]
    assert "1 cancelled job. To go on, run `fleet retry b`" in caplog.text and not server.requests


def test_frames_are_compared_row_by_row_although_one_was_sorted_and_filtered(model, server):
    server.script = lambda seen: json.dumps({"loud": "!" in seen.first_user})
    frame = pd.DataFrame({"text": ["a!", "b", "c", "d!"], "day": [1, 2, 3, 4], "gold": [1, 0, None, 1]})
    options = model | {"output": {"type": "object"}, "expect": "gold", "progress": False}
    fleet.map(frame, prompt=PROMPT, batch="calm", **options)
    fleet.map(frame.iloc[:0:-1], prompt="{{day}}: {{text}}!", batch="loud", **options)
    fleet.map(pd.DataFrame({"text": ["e"], "gold": ["other"]}), prompt=PROMPT, batch="apart", **options)
    with fleet.Client() as client:
        found = client.compare("calm", "loud", expect="gold")
        assert (found["rows"], found["agreed"], found["a"]["accuracy"]["rows"]) == (3, 1, 2)
        assert [found[side]["accuracy"]["correct"] for side in "ab"] == [2, 1]
        assert [(row["id"], row["expected"]) for row in found["differing_rows"]] == [("2", 0), ("3", None)]
        assert found["warnings"] == ["Left out 1 row of calm: not run to an end on both sides."]
        with pytest.raises(fleet.Refused, match="not the same rows"):
            client.compare("calm", "apart", expect="gold")
        assert "No answer on either side" in client.compare("apart", "apart", expect="gold")["warnings"][0]


def test_a_call_leaves_no_connection_open(model):
    def sockets():
        return psutil.Process().net_connections("unix")

    fleet.map(["first"], **model)  # which starts the loop that all calls share
    before = len(sockets())
    fleet.map(["second"], **model)
    until(lambda: len(sockets()) <= before)


def test_no_rows_give_the_same_columns(model):
    found = fleet.map(pl.DataFrame({"text": []}), prompt=PROMPT, output=Said, **model)
    assert len(found) == 0 and (found.schema["said"], found.schema["size"]) == (pl.String, pl.Int64)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            pd.DataFrame({"Text": ["a"]}),
            {"prompt": PROMPT},
            'reads "text", which no row.*Did you mean "Text"',
        ),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "same name"),
        (pd.DataFrame({"text": ["a", None], "n": 1}), {"prompt": PROMPT}, 'line 2: It has nothing in "text"'),
        (pl.LazyFrame({"a": [1]}), {}, "Collect it"),
        ({"input": "a"}, {}, "one dict"),
        (3, {}, "a frame, a list or a path"),
        ("missing.csv", {}, "missing.csv: No such file"),
        (["a"], {"promt": "a"}, 'Did you mean "prompt"'),
        (["a"], {"prompt": "prompt.txt"}, "is a file's name"),
        (["a"], {"system_prompt": "prompts/system.md"}, "is a file's name"),
        (pd.DataFrame({"a": [1], "gold": [2]}), {"prompt": "{{gold}}", "expect": "gold"}, "`expect` keeps"),
        ([{"a": 1, "gold": 2}], {"prompt": "{{input.gold}}", "expect": "Gold"}, "`expect` keeps"),
        (pd.DataFrame({"a": [1], "gold": [2]}), {"prompt": "{{a}}", "expect": "g"}, '`expect` names.*"gold"'),
        ([{"a": 1}], {"id_column": "key"}, "`id_column` names"),
        (
            ["a"],
            {"base_url": None, "model": None, "pipeline": FLOW, "prompt": "{{input}}"},
            "^`prompt` makes",
        ),
        (["a"], {"concurrency": 0}, "concurrency"),
        (["a"], {"agent": "named"}, "is for a call with no agent"),
        (["a"], {"base_url": None, "model": "claude-haiku-5-5"}, "ANTHROPIC_API_KEY"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_paid_for(model, server, data, options, message):
    with pytest.raises(fleet.Refused, match=message):
        fleet.map(data, **model | options)
    assert not server.requests

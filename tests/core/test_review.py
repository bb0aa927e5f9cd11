import threading

import pytest

import fleet
from fleet.testing import ScriptedModel


@pytest.fixture
def runner_with(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/writer.agent.yaml").write_text(
        "{name: writer, review: {agent: critic, on_fail: block}}"
    )
    (tmp_path / "agents/critic.agent.yaml").write_text("name: critic")
    return lambda *replies, **options: fleet.AgentRunner.from_project(
        tmp_path, "writer", ScriptedModel(*replies), **options
    )


@pytest.mark.parametrize(
    "verdict", ['{"approved": true}', '{"verdict": "pass"}', "**Approved.** No faults.", "LGTM"]
)
async def test_a_clear_approval_passes(runner_with, verdict):
    assert (await runner_with("A draft.", verdict).arun_turn("Write.")).ok


@pytest.mark.parametrize(
    "verdict",
    [
        '{"approved": false, "feedback": "It says "hi" twice."}',
        "Approved: no",
        "OK, but the sums are wrong.",
        "Passing this would be a mistake.",
        '{"feedback": "Fine."}',
        KeyError("the reviewer broke"),
    ],
)
async def test_anything_else_does_not(runner_with, verdict):
    result = await runner_with("A draft.", verdict).arun_turn("Write.")
    assert (result.stop_reason, result.output) == ("output_rejected", "A draft.")


async def test_a_review_that_was_stopped_goes_on_without_a_new_draft(runner_with):
    stop = threading.Event()

    def fail_and_stop(request):
        stop.set()
        return ConnectionError()

    runner = runner_with("A draft.", fail_and_stop, "Approved", stop_event=stop)
    stopped = await runner.arun_turn("Write.")
    assert stopped.stop_reason == "stopped"
    stop.clear()
    result = await runner.arun_turn(state=stopped.state())
    assert (result.ok, result.output, result.usage.model_calls) == (True, "A draft.", 2)

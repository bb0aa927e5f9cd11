import pytest
from pydantic import BaseModel, field_validator

import fleet
from fleet.testing import ScriptedModel, call


class Even(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        if n % 2:
            raise ValueError("it is odd")
        return n


def test_an_agent_brings_its_tools_and_its_classs_validators():
    def double(n: int) -> int:
        return 2 * n

    model = ScriptedModel(call("double", n=3), '{"n": 3}', '{"n": 6}')
    with fleet.AgentRunner(model, agent=fleet.Agent("sums", tools=[double], output=Even)) as runner:
        result = runner.run_turn("Double 3.")
    assert (
        result.output == {"n": 6} and result.steps[1].text == "6" and "it is odd" in model.requests[-1].last
    )


def test_a_pipeline_runs_its_stages_and_goes_on_from_a_decision():
    def send(text: str) -> str:
        return "Sent."

    sender = fleet.Agent("send", tools=[send], approval_for=[send])
    stages = [
        fleet.Agent("count", output=Even),
        {"name": "send", "agent": sender, "context": {"include": ["previous_stage_output"]}},
    ]
    flow, model = (
        fleet.Pipeline("flow", stages=stages),
        ScriptedModel('{"n": 42}', call("send", text="42"), "Done."),
    )
    with fleet.AgentRunner(model, pipeline=flow) as runner:
        waiting = runner.run_turn("Count.")
        result = runner.run_turn(state=waiting.state(), approve=True)
    assert (waiting.waiting.tool, waiting.usage.model_calls) == ("send", 2) and "42" in model.requests[1].last
    assert result.ok and "Done." in result.final_text
    assert [step.kind for step in result.steps] == ["model", "model", "tool", "model"]
    with pytest.raises(fleet.Refused, match="temperature is an agent's option"):
        fleet.AgentRunner(model, pipeline=flow, temperature=1).run_turn("Count.")


def test_a_stage_is_shown_the_tool_results_of_the_one_before():
    def stock() -> str:
        return "17 in the cellar"

    second = {
        "name": "tell",
        "agent": fleet.Agent("tell"),
        "context": {"include": ["all_stage_tool_results"]},
    }
    flow = fleet.Pipeline("flow", stages=[fleet.Agent("count", tools=[stock]), second])
    model = ScriptedModel(call("stock"), "Counted.", "Told.")
    with fleet.AgentRunner(model, pipeline=flow) as runner:
        assert runner.run_turn("Count.").ok
    assert "17 in the cellar" in model.requests[-1].last


@pytest.mark.parametrize(("on_failure", "calls"), [("fail-fast", 1), ("collect-all", 3)])
def test_a_failed_stage_stops_those_beside_it_unless_all_are_to_be_collected(on_failure, calls):
    stages = [fleet.Agent(name) for name in ("first", "second", "third")]
    group = {"group": "all", "mode": "parallel", "on_failure": on_failure, "stages": stages}
    model = ScriptedModel(ValueError("down"), "Two.", "Three.")
    with fleet.AgentRunner(model, pipeline=fleet.Pipeline("flow", stages=[group])) as runner:
        result = runner.run_turn("Go.")
    assert (result.ok, len(model.requests)) == (False, calls) and "first" in result.error

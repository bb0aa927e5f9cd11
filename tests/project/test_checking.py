"""Every broken reference is found before anything runs."""

import pytest

from fleet.errors import Refused
from fleet.privacy.detector import DEFAULT_MISSES

PIPELINE = "pipelines/p.pipeline.yaml"
CONTRACT = "contracts/c.contract.yaml"
SEQUENCE = "sequences/s.sequence.yaml"
BASE = {
    "agents/a.agent.yaml": "name: a",
    "pipelines/q.pipeline.yaml": "name: q\nstages: [{name: s, agent: a}]",
}


def test_one_pass_finds_every_problem_and_loading_lists_them_all(check, load):
    files = {
        "agents/a.agent.yaml": """
            name: a
            temperature: hot
            provider: antropic
            tools:
              - shell
              - repo_manager-raed_file
            skills: [tone]
            plugins: [docs]
            contract: answer
            rules: [no_progres]
            review: boss
            pipelines: [child]
            approval_for: [tool:git-psuh]
        """,
        "config.yaml": "privacy:\n  detectors: [names]\n  regions: [UK]\nproviders:\n  acme: {api_key: x}",
        "tools/t.tool.yaml": "name: [",
    }
    errors = check(files)
    assert [error.partition(":")[0] for error in errors] == [
        *(f"agents/a.agent.yaml, line {line}" for line in (2, 3, 6, 7, 8, 9, 10, 11, 12, 13)),
        *(f"config.yaml, line {line}" for line in (2, 3, 5)),
        "tools/t.tool.yaml, line 1",
    ]
    with pytest.raises(Refused) as refusal:
        load(files)
    assert str(refusal.value).splitlines()[1:] == errors


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("{name: two, agent: b}", 'no agent "b"'),
        ("{name: two}", 'no "agent" or "sequence"'),
        ("{name: one, agent: a}", "already used on line 3"),
        ("{name: two, agent: a, contarct: c}", 'Did you mean "contract"'),
        ("{name: two, agent: a, context: {packs: [k]}}", 'no context pack "k"'),
        ("{name: two, agent: a, context: {include: [inputs]}}", 'meant to be "input"'),
        ("{name: two, executor: script, script: gone.py}", 'no script "gone.py"'),
        (f"{{name: two, executor: script, script: '{__file__}'}}", "other machines"),
        ("{name: two, agent: a, condition: input.ok}", "not a condition"),
        ("{name: two, agent: a, condition: stages.two.output.n > 1}", 'no earlier stage "two"'),
        ("{name: two, agent: a, condition: stages.one.n > 1}", "stages.NAME.output"),
        ("{name: two, agent: a, condition: input.a == 1 && input.b == 2}", "one comparison"),
        ("{name: two, agent: a, condition: input.a == input.b}", "never a path"),
        ("{name: two, agent: a, condition: input.a > many}", "never true"),
        ("{name: two, agent: a, hooks: {pre_tool_use: [{matcher: shel, command: x}]}}", 'no tool "shel"'),
        ("{name: two, agent: a, hooks: {on_stage_complete: ['x {{#if output.a}}']}}", "never closed"),
        ("{name: two, agent: a, hooks: {on_stage_complete: ['x {{outptu.a}}']}}", "starts with output"),
        ("{map: two, pipeline: r, over: input.items}", 'no pipeline "r"'),
        ("{map: two, pipeline: q, over: items}", "starts with input or stages"),
        ("{map: two, pipeline: q, over: '{{input.items}}'}", "without braces: input.items"),
        ("{call: q, input: {a: ['{{item}}']}}", '"item" leads nowhere'),
        ("{call: p}", "starts itself: p -> p"),
        ("{group: g, stages: [{group: h, stages: [{call: q}]}]}", "cannot hold another"),
        ("{group: g, mode: parallel, stages: [{call: q}, {name: w, wait: 1m}]}", "cannot run in parallel"),
        ("{name: w, wait: '2027-01-31 09:00'}", "a moment with its zone"),
        ("{name: q, ask: 'Ship {{stages.draft.output}}?'}", "leads nowhere"),
        ("{name: q, ask: 'Ship?', default: no}", "Give a timeout"),
        ("{name: q, ask: 'Ship?', choices: [yes, no], timeout: 1h, default: maybe}", "one of the choices"),
        ("{group: g, stages: []}", 'no "stages"'),
        (
            "{group: g, mode: parallel, stages: [{name: x, agent: a}, "
            "{name: y, agent: a, condition: stages.x.output.n > 1}]}",
            'no earlier stage "x"',
        ),
    ],
)
def test_a_pipelines_mistake_is_reported_at_its_entry(check, entry, said):
    [error] = check({**BASE, PIPELINE: f"name: p\nstages:\n  - {{name: one, agent: a}}\n  - {entry}"})
    assert error.startswith(f"{PIPELINE}, line 4: ")
    assert said in error


@pytest.mark.parametrize("condition", ["input.a == 'x && y'", 'input.a != "input.b"', "input.a[0].b >= 1.5"])
def test_a_sound_condition_passes(check, condition):
    assert (
        check({**BASE, PIPELINE: f"name: p\nstages:\n  - name: s\n    agent: a\n    condition: {condition}"})
        == []
    )


def test_cycles_of_pipelines_and_of_reviewers_are_each_reported_once(check):
    errors = check(
        {
            PIPELINE: "name: p\nstages:\n  - call: q",
            "pipelines/q.pipeline.yaml": "name: q\nstages:\n  - {map: m, over: input.x, pipeline: p}",
            "agents/a.agent.yaml": "name: a\nreview: b",
            "agents/b.agent.yaml": "name: b\nreview: {agent: a}",
        }
    )
    assert len(errors) == 2
    assert "line 2: error: Agent a starts itself: a -> b -> a" in errors[0]
    assert "line 3: error: Pipeline p starts itself: p -> q -> p" in errors[1]


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (
            "json_schema:\n  properties:\n    a:\n      type: strng",
            5,
            "json_schema.properties.a.type is not valid",
        ),
        ("json_schema:\n  $schema: [7]", 3, "JSON Schema draft"),
        ("json_schema:\n  pattern: '('", 3, "not valid JSON Schema"),
        ("json_schema:\n  items:\n    $ref: '#/$defs/gone'", 4, "points to nothing"),
        ("schema:\n  required: [a]", 3, "required_fields"),
        ("schema:\n  fields:\n    a: {type: str}", 4, "one of: string"),
        ("validators:\n  - python: nope", 3, "@fleet.validator"),
        ("validators:\n  - name: v", 3, 'no "command"'),
        ("tool_calls: {minimum: 3, maximum: 2}", 2, "nothing can pass"),
        ("tool_calls: {required_tools: [repo_manager.wirte_file]}", 2, '"repo_manager-write_file"'),
        ("expected_outputs: {files: [../x]}", 2, "inside the workspace"),
        ("post_validation:\n  rejection_detection: {field: status}", 3, "never reject"),
    ],
)
def test_a_contracts_mistake_is_reported_at_its_line(check, text, line, said):
    [error] = check({CONTRACT: f"name: c\n{text}"})
    assert error.startswith(f"{CONTRACT}, line {line}: ")
    assert said in error


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("git", "not one tool"),
        ("{tool: git-diff, as: git-status}", "Two steps"),
        ("{tool: git-diff, args: {file: '{{results.later.a}}'}}", 'no earlier step "later"'),
        ("{tool: git-diff, compute: nope}", "@fleet.arguments"),
        ("{as: x}", 'no "tool"'),
    ],
)
def test_a_sequences_mistake_is_reported_at_its_step(check, step, said):
    [error] = check({SEQUENCE: f"name: s\nsteps:\n  - git-status\n  - {step}"})
    assert error.startswith(f"{SEQUENCE}, line 4: ")
    assert said in error


def test_a_contract_that_needs_a_tool_its_agent_lacks_is_pointed_out(check):
    files = {CONTRACT: "name: c\ntool_calls: {required_tools: [git-push]}"}
    [warning] = check({**files, "agents/a.agent.yaml": "name: a\ncontract: c"}, "warning")
    assert "line 2: warning: a must call git-push" in warning
    assert check({**files, "agents/a.agent.yaml": "name: a\ncontract: c\ntools: [git]"}, "warning") == []


def test_what_only_studio_uses_is_accepted_with_a_warning(check):
    files = {
        **BASE,
        "config.yaml": "db: {url: '${UNSET_DB}'}\ndefaults: {provider: claude-code}",
        CONTRACT: "name: c\ncustom_rules: [{name: x}]",
        PIPELINE: "name: p\nstages:\n  - {map: m, over: input.x, pipeline: q, batch: true}",
        "integrations/i.integration.yaml": "name: i\nwebhook: {handler: linear}",
    }
    assert check(files) == []
    warnings = "\n".join(check(files, "warning"))
    for said in (
        '"db" is a setting of Studio',
        "--provider anthropic",
        "custom_rules",
        "batch is",
        "triggers/i.",
    ):
        assert said in warnings


def test_masking_brings_a_note_on_what_is_missed(check):
    note = f"agents/a.agent.yaml, line 3: note: {DEFAULT_MISSES}"
    assert check({"agents/a.agent.yaml": "name: a\nprovider: mock\nanonymize: true"}, "note") == [note]
    assert check({"agents/a.agent.yaml": "name: a\nprovider: mock"}, "note") == []


def test_a_money_cap_on_an_unpriced_model_is_pointed_out(check):
    agent = {"agents/a.agent.yaml": "name: a\nprovider: ollama\nmodel: small"}
    capped = {**agent, PIPELINE: "name: p\nlimits: {max_cost: 1}\nstages: [{name: s, agent: a}]"}
    for files in (capped, {**agent, "config.yaml": "tenants: {defaults: {budget: 5}}"}):
        [warning] = check(files, "warning")
        assert "line 3: warning: Model small of provider ollama has no known price" in warning
    assert check(agent, "warning") == []
    assert check({**capped, "config.yaml": "prices: {small: {input: 0, output: 0}}"}, "warning") == []


@pytest.mark.parametrize("rate", ["input", "output", "cache_read", "cache_write", "cache_write_1h"])
def test_a_price_too_large_to_count_is_refused(check, rate):
    rates = {"input": 1, "output": 1, rate: 9_000_001}
    [error] = check({"config.yaml": f"prices: {{small: {rates}}}"}, "error")
    assert rate in error
    assert "at most 9,000,000" in error


def test_a_missing_key_is_only_a_note(check):
    files = {"agents/a.agent.yaml": "name: a\nmodel: claude-haiku-5-5"}
    assert check(files) == check(files, "warning") == []
    assert "ANTHROPIC_API_KEY" in check(files, "note")[0]


def test_a_schema_that_the_provider_cannot_enforce_is_pointed_out(check):
    def notes(field):
        agent = "name: a\nprovider: ollama\nmodel: small\ncontract: c"
        contract = f"name: c\njson_schema: {{type: object, properties: {{scores: {field}}}}}"
        return check({"agents/a.agent.yaml": agent, "contracts/c.contract.yaml": contract}, "note")

    assert notes("{type: integer, minimum: 1}") == []
    [note] = notes("{type: object}")
    assert "line 4" in note and "scores is an object whose keys are not all listed" in note


def test_a_contract_an_approval_and_the_mock_can_name_the_tools_that_an_agents_settings_bring(check):
    own = "[plan, skill-read, subagent]"
    files = {
        "skills/tidy.skill.md": "Be tidy.",
        "contracts/c.contract.yaml": f"name: c\ntool_calls: {{required_tools: {own}}}",
        "agents/a.agent.yaml": "name: a\ntools: [plan]\nskills: [tidy]\nskills_mode: on_demand\nsubagents: [a]\n"
        f"contract: c\napproval_for: {own}",
        "mock.yaml": f"agents: {{a: [{{tool_calls: {own}}}]}}",
    }
    assert check(files) == check(files, "warning") == []
    [error] = check({"agents/a.agent.yaml": "name: a\napproval_for: [read]"})
    assert 'no tool "read"' in error

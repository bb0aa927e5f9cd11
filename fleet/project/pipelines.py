"""pipelines/NAME.pipeline.yaml.

The core knows only plans, so a stage that changes its agent or sequence, or runs a script, gets a plan
of its own here, under the key PIPELINE/STAGE. So does a map, call or question in a parallel group.
"""

import re
import time
from dataclasses import replace
from pathlib import PurePosixPath

from fleet.core.plans import (
    Ask,
    CallRequirements,
    Command,
    Contract,
    Group,
    Hooks,
    Include,
    InputField,
    Map,
    Member,
    Pack,
    Pipeline,
    PipelineCall,
    Plan,
    Repo,
    Retry,
    Script,
    Stage,
    Target,
    Wait,
)
from fleet.core.templates import placeholders
from fleet.core.waits import end_of_wait
from fleet.project.addresses import key_name, workspace_path
from fleet.project.agents import CONTRACT_ATTEMPTS, read_privacy
from fleet.project.catalog import Catalog, Draft
from fleet.project.config import read_limits
from fleet.project.expressions import after_stages, read_condition, read_path, read_template
from fleet.project.nodes import Node

_ON_FAILURE = ("fail-fast", "collect-all")
_STRATEGIES = ("exponential", "fixed", "none", "prompt_escalation")
_RUNTIMES = {".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node"}


def read_pack(name: str, file: Node, catalog: Catalog) -> Pack:
    inline = ((entry["title"].text(""), entry.need("content").text("")) for entry in file["inline"].items())
    files = (entry.need("path") if entry.is_map else entry for entry in file["files"].items())
    return Pack(name, tuple(inline), tuple(map(workspace_path, files)))


def read_pipeline(name: str, file: Node, catalog: Catalog) -> Draft:
    queue = key_name(file["queue"], "default")
    entries = _Entries(name, queue, catalog)
    repo = file["repo"]
    # These bind every stage, so only the pipeline's own file sets them; an agent may raise the project's.
    of_stages = dict.fromkeys(("max_steps", "max_tool_calls", "max_total_tokens", "max_duration_seconds"))
    starts = (
        Command(
            node.need("command").text(""),
            node.need("inject_as").text(""),
            "warn",
            node["timeout_ms"].milliseconds(10),
        )
        for node in file["on_pipeline_start"].items()
    )
    pipeline = Pipeline(
        name,
        queue=queue,
        limits=read_limits(file["limits"], replace(catalog.config.limits, **of_stages)),
        privacy=read_privacy(file["anonymize"], catalog),
        hooks=Hooks(on_start=tuple(starts)),
        stages=tuple(entries.read(node) for node in file.need("stages").items()),
        inputs=_input_fields(file["input_schema"]),
        repo=Repo(repo.need("url").text(""), repo["branch"].text()) if repo else None,
    )
    return Draft(pipeline, file)


def _input_fields(schema: Node) -> tuple[InputField, ...]:
    schema["type"].choice(["structured"], None)
    fields = []
    for node in schema["fields"].items():
        node.allow("prompt", "description", "items")  # they serve whoever asks a person for the input
        kind, required = node["type"].choice(("text", "array"), "text"), node["required"].flag(False)
        fields.append(InputField(node.need("name").text(""), kind, required, node["default"].json()))
    return tuple(fields)


def _output_names(entries: list[Node]) -> list[str]:
    """A wait has no output."""
    return [(node["map"] or node["call"] or node["name"]).text("") for node in entries if not node["wait"]]


class _Entries:
    """Reads a pipeline's entries in order, knowing at each one whose outputs it can see."""

    def __init__(self, pipeline: str, queue: str, catalog: Catalog) -> None:
        self._pipeline, self._queue = pipeline, queue
        self._catalog = catalog
        self._lines: dict[str, int] = {}
        self._outputs: list[str] = []

    def read(self, node: Node) -> Member | Group:
        if node["group"]:
            return self._group(node)
        entry = self._member(node)
        self._outputs += _output_names([node])
        return entry

    def _member(self, node: Node) -> Member:
        if node["map"]:
            return self._map(node)
        if node["call"]:
            return self._call(node)
        node.allow("kind", "description")
        if node["ask"]:
            return self._ask(node)
        return self._wait(node) if node["wait"] else self._stage(node)

    def _name(self, node: Node) -> str:
        name = node.text("")
        if name and name in self._lines:
            node.error(f'The name "{name}" is already used on line {self._lines[name]}. Rename one of them.')
        self._lines.setdefault(name, node.line)
        return name

    def _condition(self, node: Node) -> str | None:
        return read_condition(node["condition"], after_stages(self._outputs))

    def _group(self, node: Node) -> Group:
        name = self._name(node["group"])
        parallel = node["mode"].choice(("sequential", "parallel"), "sequential") == "parallel"
        members = []
        for member in node.need("stages").items():
            if "group" in member.entries():
                member.error(
                    "A group cannot hold another. Move this one to a pipeline of its own, and call that."
                )
            elif parallel and "wait" in member.entries():
                member.error("A wait cannot run in parallel. Put it before or after the group.")
            else:
                members.append(member)
        names = _output_names(members)
        # A later pass sees all that the one before it gave, while parallel stages never see one another.
        self._outputs += [] if parallel else names
        stages = tuple(map(self._as_stage if parallel else self._member, members))
        self._outputs += names if parallel else []
        fail_fast = node["on_failure"].choice(_ON_FAILURE, "fail-fast") == "fail-fast"
        return Group(name, stages, parallel, node["max_iterations"].whole(3), fail_fast)

    def _as_stage(self, node: Node) -> Stage:
        """A run paces all its children alike, so a map that runs beside other entries needs a run of its own."""
        entry = self._member(node)
        if isinstance(entry, Stage):
            return entry
        target = Target("pipeline", f"{self._pipeline}/{entry.name}")
        part = Pipeline(target.name, self._queue, stages=(replace(entry, condition=None),), is_part=True)
        self._catalog.drafts[target] = Draft(part, node)
        return Stage(entry.name, target, entry.condition, ("input", "all_stage_outputs"))

    def _ask(self, node: Node) -> Ask:
        read_template(node["ask"], after_stages(self._outputs))
        choices, default = node["choices"].texts(), node["default"].text()
        if default is not None and not node["timeout"]:
            node["default"].error("default is the answer when none comes in time. Give a timeout too.")
        elif default is not None and choices and default not in choices:
            node["default"].error(f"default must be one of the choices: {', '.join(choices)}.")
        name, question = self._name(node.need("name")), node.need("ask").text("")
        return Ask(name, question, self._condition(node), choices, node["timeout"].seconds(None), default)

    def _wait(self, node: Node) -> Wait:
        read_template(node["wait"], after_stages(self._outputs))
        given = node["wait"].text("")
        try:
            if not placeholders(given) and "${" not in given:
                end_of_wait(given, round(time.time() * 1000))
        except ValueError as wanted:
            node["wait"].must_be(str(wanted))
        return Wait(self._name(node.need("name")), given, self._condition(node))

    def _map(self, node: Node) -> Map:
        if node["batch"]:
            node["batch"].warn(
                "batch is ignored: each item runs as an ordinary child, at the ordinary price."
            )
        called = self._catalog.target("pipeline", node.need("pipeline"))
        return Map(
            self._name(node["map"]),
            called.name if called else "",
            read_path(node.need("over"), after_stages(self._outputs)),
            self._condition(node),
            read_template(node["input"], after_stages(self._outputs, "item", "index")),
            node["as"].text(),
            node["concurrency"].whole(1),
            node["on_item_failure"].choice(_ON_FAILURE, "fail-fast") == "fail-fast",
            node["resume"].flag(False),
        )

    def _call(self, node: Node) -> PipelineCall:
        called = self._catalog.target("pipeline", node["pipeline"] or node["call"])
        return PipelineCall(
            self._name(node["call"]),
            called.name if called else "",
            self._condition(node),
            read_template(node["input"], after_stages(self._outputs)),
            node["on_failure"].choice(("fail", "continue"), "fail") == "continue",
        )

    def _stage(self, node: Node) -> Stage:
        name, context = self._name(node.need("name")), node["context"]
        include = (item.choice(Include, None) for item in context["include"].items())
        remedy = "Write it as context-packs/NAME.yaml."
        packs = (
            item.name_among("context pack", self._catalog.packs, remedy) for item in context["packs"].items()
        )
        return Stage(
            name,
            self._target(name, node),
            self._condition(node),
            tuple(filter(None, include)) if context["include"] else ("input",),
            tuple(self._catalog.packs[pack] for pack in packs if pack),
            read_template(node["input"], after_stages(self._outputs)),
        )

    def _target(self, stage: str, node: Node) -> Target:
        draft: Draft | None
        if node["executor"].choice(("script", "agent"), None) == "script" or node["script"]:
            target, draft = Target("script", ""), Draft(self._script(stage, node), node)
        else:
            for key in ("runtime", "timeout_ms"):
                if node[key]:
                    node[key].error(f"{key} is for a script. To time an agent, set its limits.max_duration.")
            for key in ("python", "env"):
                if node[key]:
                    node[key].error(f"{key} is for a script, and this stage has none. Remove it.")
            target = self._catalog.one_target(node, ("agent", "sequence")) or Target("agent", "")
            draft = self._catalog.drafts.get(target)
        plan = self._changed(draft.plan if draft else Plan(stage), stage, node)
        if draft and (target.kind == "script" or plan != draft.plan):
            target = Target(target.kind, f"{self._pipeline}/{stage}")
            self._catalog.drafts[target] = replace(draft, plan=plan, node=node)
        return target

    def _script(self, stage: str, node: Node) -> Script:
        for key in ("agent", "sequence"):
            if node[key]:
                node[key].error(f"This stage has both `script` and `{key}`. Keep one.")
        script = self._catalog.script(node.need("script"))
        runtime = node["runtime"].choice(
            ("python", "node", "shell"), _RUNTIMES.get(PurePosixPath(script).suffix, "shell")
        )
        if node["python"] and runtime != "python":
            node["python"].error(f"python names an interpreter, and this script's runtime is {runtime}.")
        return Script(
            stage,
            limits=replace(self._catalog.config.limits, max_duration_seconds=None),
            script=script,
            runtime=runtime,
            timeout_seconds=node["timeout_ms"].milliseconds(30),
            python=node["python"].text(),
            env=self._environment(node["env"]),
        )

    def _environment(self, node: Node) -> dict[str, str]:
        """As written, so that no variable's value is frozen into the definition."""
        for name, value in node.entries().items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                value.error(f'"{name}" cannot name a variable. Use letters, digits and underscores.')
            elif value.parts():
                value.must_be("text")
            elif placeholders(value.written):
                value.error("env takes no {{path}}. Give the stage an `input`, which the script reads.")
        self._catalog.secrets.add_from(node)
        return {name: value.written for name, value in node.entries().items()}

    def _changed(self, plan: Plan, stage: str, node: Node) -> Plan:
        """The plan with the stage's contract, retries and hooks folded in."""
        contract = self._catalog.contract(node["contract"])
        if required := self._catalog.toolbox.matchers(node["tools"]["required"]):
            contract = contract or plan.contract or Contract(stage)
            calls = contract.tool_calls or CallRequirements()
            both = tuple(dict.fromkeys((*calls.required_tools, *required)))
            contract = replace(contract, tool_calls=replace(calls, required_tools=both))
        ralph = node["ralph"]
        strategy = (
            ralph["retry_strategy"].choice(_STRATEGIES, "exponential").replace("prompt_escalation", "none")
        )
        retry = Retry(ralph["max_attempts"].whole(CONTRACT_ATTEMPTS), strategy)
        most_calls = ralph["max_tool_calls"].whole(plan.limits.max_tool_calls, least=0)
        return replace(
            plan,
            contract=contract or plan.contract,
            retry=retry if ralph or contract else plan.retry,
            limits=replace(plan.limits, max_tool_calls=most_calls),
            hooks=self._hooks(node["hooks"]),
        )

    def _hooks(self, node: Node) -> Hooks:
        def commands(key: str, *, of_tools: bool = False) -> tuple[Command, ...]:
            return tuple(self._hook(item, of_tools) for item in node[key].items())

        return Hooks(
            commands("on_stage_start"),
            commands("on_stage_complete"),
            commands("pre_tool_use", of_tools=True),
            commands("post_tool_use", of_tools=True),
        )

    def _hook(self, node: Node, of_tools: bool) -> Command:
        roots, every = (("tool",), "*") if of_tools else (("output",), "")
        if not node.is_map:
            return Command(self._catalog.shell_template(node, roots), every)
        matcher = self._catalog.toolbox.matcher(node["matcher"]) if of_tools else ""
        return Command(
            self._catalog.shell_template(node.need("command"), roots),
            matcher or every,
            node["on_failure"].choice(("warn", "reject", "fail"), "warn"),
            node["timeout_ms"].milliseconds(30),
        )

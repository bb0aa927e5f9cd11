"""The calls that no model asks for. PlanCall makes a sequence's from its steps, and a script is one call."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from fleet.core.contracts import extract_json
from fleet.core.events import CallPlanned, Halted
from fleet.core.excerpts import excerpt, last_words
from fleet.core.messages import ToolCall
from fleet.core.plans import Script, SequenceStep, ToolSpec
from fleet.core.state import SequenceState
from fleet.core.templates import MISSING, render
from fleet.core.values import Json, to_json
from fleet.perform.context import Context
from fleet.perform.hooks import ask
from fleet.perform.quoted_files import read_files
from fleet.perform.step import Missing, Step
from fleet.project import variables
from fleet.toolkit.commands import run_command
from fleet.toolkit.protocol import ToolContext, ToolError

_PROGRAMS = {"node": "node", "shell": "sh"}
_MAX_OUTPUT_BYTES = 64 * 1024 * 1024


def sequence_results(run: SequenceState) -> dict[str, Json]:
    """What the steps so far have given, by name."""
    done = zip(run.plan.steps, run.attempt.calls if run.attempt else (), strict=False)
    return {step.name: call.answer.data for step, call in done if call.answer and call.succeeded}


async def plan_call(context: Context[SequenceState], step: SequenceStep) -> Step:
    run = context.run
    given = run.job.messages[-1].text if run.job.messages else run.job.input
    arguments: Json = {"input": given}
    if step.compute:
        compute = context.function("arguments function", context.project.extensions.arguments, step.compute)
        await context.host.save()
        arguments = await ask(compute, given, sequence_results(run))
    elif step.arguments is not None:
        arguments = render(step.arguments, {"input": given, "results": sequence_results(run)})
    try:
        return Step([CallPlanned(ToolCall(step.name, step.tool, to_json(arguments)))])
    except (TypeError, ValueError) as error:
        return Step([Halted("error", f"The arguments of step {step.name} are not JSON: {error}")])


def _python(script: Script, root: Path) -> str:
    if script.python:
        return str(root / script.python) if "/" in script.python else script.python
    own = root / ".venv" / "bin" / "python"
    return str(own) if own.exists() else sys.executable


class ScriptTool:
    def __init__(self, spec: ToolSpec, script: Script, context: Context) -> None:
        self.spec = spec
        self._script = script
        self._context = context
        if unset := [name for text in script.env.values() for name in variables.unset_in(text)]:
            raise Missing(f"{', '.join(unset)} in its environment, which the script {script.script} needs")

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> Json:
        project, script = self._context.project, self._script
        program = _PROGRAMS.get(script.runtime) or _python(script, project.root)
        done = await run_command(
            [program, str(project.root / script.script)],
            cwd=self._context.operators_folder(),
            timeout_seconds=script.timeout_seconds,
            stdin=to_json(await self._standard_input()),
            env={name: variables.expand(text) for name, text in script.env.items()}
            | {"STUDIO_CONFIG_DIR": str(project.config_dir)},
            max_output_bytes=_MAX_OUTPUT_BYTES,
        )
        if done.exit_code != 0:
            raise ToolError(
                f"{script.script} exited with status {done.exit_code}: {last_words(done.stderr.strip(), 1000)}"
            )
        output = extract_json(done.stdout)
        if output is MISSING or done.truncated:
            raise ToolError(
                f"{script.script} must print JSON, and printed {excerpt(done.stdout.strip(), 200)!r}."
            )
        return output

    async def _standard_input(self) -> dict[str, Json]:
        import yaml

        run = self._context.run
        briefing, given, files = run.lineage.briefing, run.job.input, await read_files(self._context)
        as_yaml = (
            given if isinstance(given, str) else yaml.safe_dump(given, allow_unicode=True, sort_keys=False)
        )
        packs = [_pack(pack.name, pack.inline) for pack in briefing.packs]
        if files:
            packs.append(_pack("files", files.items()))
        sections = {
            "additional_context": as_yaml if briefing.with_input else None,
            "previous_outputs": briefing.outputs,
            "previous_tool_results": {
                name: list(map(asdict, notes)) for name, notes in briefing.tool_results.items()
            },
            "group_feedback": briefing.group_feedback,
            "stage_name": briefing.stage_name,
            "startup_context": briefing.startup,
            "context_packs": packs,
        }
        told = {name: section for name, section in sections.items() if section}
        return told | {"input": given} if briefing.own_input else told


def _pack(name: str, sections: Iterable[tuple[str, str]]) -> dict[str, Json]:
    return {"name": name, "sections": [{"title": title, "content": text} for title, text in sections]}

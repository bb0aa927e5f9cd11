"""Shell commands in the workspace: the model's own, and those of tool files."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.core.json_text import InvalidJson, parse_json
from fleet.core.plans import ToolSpec
from fleet.core.values import Json, to_json
from fleet.toolkit.commands import Completed, run_command
from fleet.toolkit.function import tool
from fleet.toolkit.protocol import SKILLS_VARIABLE, Tool, ToolContext, ToolError
from fleet.toolkit.sandbox import Confinement, is_confined, likely_cause
from fleet.toolkit.shell_template import render_command, template_paths
from fleet.toolkit.sources import SandboxMode, ShellSource
from fleet.toolkit.threads import in_thread
from fleet_tools.placeholders import check_placeholders

MAX_OUTPUT_BYTES = 1024 * 1024

_CONFIG_VARIABLE = "STUDIO_CONFIG_DIR"
_READ_FOR_CAUSE = 8000  # characters
_CONFIG_FILE = "[cC][oO][nN][fF][iI][gG].[yY]*[lL]"  # in every spelling that a project is loaded from
_PRIVATE = (
    _CONFIG_FILE,
    ".fleet",
    ".git",
    ".env*",
    "runs",
    "plugins/*/.mcp.json",
    "integrations",
    "triggers",
)


def shell_tools(sandbox: SandboxMode) -> list[Tool]:
    @tool(name="shell-run_command", kind="write")
    async def run(command: str, context: ToolContext) -> Json:
        """Run a shell command at the top of the workspace. Anything it leaves running is stopped.

        Args:
            command: A script for sh.
        """
        confinement = Confinement(context.workspace, sandbox=sandbox)
        return _report(await _run_or_raise(command, {}, context.timeout_seconds, confinement, context))

    return [run]


class ShellExecutor:
    def tool(self, spec: ToolSpec, source: ShellSource, parameters: Collection[str]) -> Tool:
        check_placeholders(spec, template_paths(source.command), parameters)
        config_dir = source.config_dir.resolve() if source.config_dir else None
        return _ShellTool(spec, source, config_dir)

    async def aclose(self) -> None:
        """Commands share nothing."""


@dataclass(frozen=True, slots=True)
class _ShellTool:
    spec: ToolSpec
    source: ShellSource
    config_dir: Path | None

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> Json:
        workspace = context.workspace
        self._check_constraints(workspace)
        rendered = render_command(self.source.command, arguments)
        env = rendered.env | ({_CONFIG_VARIABLE: str(self.config_dir)} if self.config_dir else {})
        done = await _run_or_raise(
            rendered.script, env, self.spec.timeout_seconds, self._confinement(workspace), context
        )
        output = done.stdout.strip()
        if self.source.parse_output == "text":
            return (
                f"{output}\n[Output was cut at {MAX_OUTPUT_BYTES >> 20} MiB.]" if done.truncated else output
            )
        try:
            return parse_json(output, nan_as_null=True)
        except InvalidJson as error:
            limit = f"is over {MAX_OUTPUT_BYTES >> 20} MiB"
            cause = limit if done.truncated else f"is not JSON: {output} ({error})"
            raise ToolError(f"{self.spec.name} ran, but its output {cause}") from error

    def _check_constraints(self, workspace: Path) -> None:
        if missing := [name for name in self.source.required_binaries if not shutil.which(name)]:
            raise ToolError(f"{self.spec.name} needs {', '.join(missing)}, which this worker does not have.")
        if self.source.requires_repo and not (workspace / ".git").exists():
            raise ToolError(f"{self.spec.name} needs a git repository, and the workspace is not one.")

    def _confinement(self, workspace: Path) -> Confinement:
        """A command that names the project's folder can read its scripts there, but not its secrets."""
        readable: tuple[Path, ...] = ()
        hidden: tuple[Path, ...] = ()
        if self.config_dir and _CONFIG_VARIABLE in self.source.command:
            readable = (self.config_dir,)
            hidden = tuple(path for pattern in _PRIVATE for path in self.config_dir.glob(pattern))
        return Confinement(workspace, self.source.network, self.source.sandbox, readable, hidden=hidden)


async def _run_or_raise(
    script: str, env: dict[str, str], seconds: float | None, confinement: Confinement, context: ToolContext
) -> Completed:
    """Run it with the call's secrets and the run's skills. If it fails, what it printed is the call's error."""
    if skills := await in_thread(context.open_skills):
        env = env | {SKILLS_VARIABLE: str(skills)}
        confinement = replace(confinement, skills=skills)
    done = await run_command(
        script,
        cwd=confinement.workspace,
        timeout_seconds=seconds,
        env={**env, **context.secrets},
        confine=confinement,
        max_output_bytes=MAX_OUTPUT_BYTES,
    )
    if done.exit_code:
        said = f"{done.stdout[-_READ_FOR_CAUSE:]}\n{done.stderr[-_READ_FOR_CAUSE:]}"
        cause = likely_cause(confinement, said) if is_confined(confinement.sandbox) else None
        failure = f"The command exited with status {done.exit_code}: {to_json(_report(done))}"
        raise ToolError(f"{cause} {failure}" if cause else failure)
    return done


def _report(done: Completed) -> dict[str, Json]:
    report: dict[str, Json] = {"stdout": done.stdout, "stderr": done.stderr, "exitCode": done.exit_code}
    return report | {"truncated": True} if done.truncated else report

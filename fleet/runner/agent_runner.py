"""`fleet.AgentRunner`."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self, TypeAlias, Unpack

from fleet.core import events as e
from fleet.core.jobs import Job
from fleet.core.plans import Definition, Target
from fleet.core.state import RunState
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.jobs.checking import plain_json
from fleet.jobs.rows import RowDefaults, parse_row
from fleet.perform.hooks import HOOK_SECONDS, WatchingHooks
from fleet.portal import Portal
from fleet.project.declarations import Agent, Declaration, Pipeline
from fleet.project.loading import load_project, with_declared
from fleet.project.project import Project
from fleet.runner.defining import define
from fleet.runner.drive import CallersDecision, LocalDrive, TurnCaller
from fleet.runner.equipping import equipped, folderless_project
from fleet.runner.options import Options, RunnerOptions, TurnOptions, read_options
from fleet.runner.records import LocalRecords
from fleet.runner.result import TurnResult, messages_of, turn_result
from fleet.runner.tree import LocalTree
from fleet.settings import load_env_file
from fleet.toolkit.trace_context import current_traceparent

Messages: TypeAlias = str | Mapping[str, Json] | Sequence[Mapping[str, Json]] | None
State: TypeAlias = Mapping[str, Json] | str | None

_WATCHERS = ("on_event", "on_step", "on_error")


@dataclass(slots=True)
class _LoopProject:
    """Connections belong to the loop that opens them, so each loop has a project of its own."""

    project: Project
    frozen: tuple[Target, Definition] | None = None
    freezing: asyncio.Lock = field(default_factory=asyncio.Lock)


class AgentRunner:
    """Runs an agent's turns in this process, with no Redis and no worker. Turns may run side by side."""

    def __init__(
        self,
        model_call: Callable[..., Any] | None = None,
        *,
        agent: Agent | None = None,
        pipeline: Pipeline | None = None,
        **options: Unpack[Options],
    ) -> None:
        declared = agent or pipeline
        if isinstance(model_call, Declaration) and not declared:
            declared, model_call = model_call, None
        if (agent and pipeline) or not isinstance(declared, Declaration | None):
            raise Refused("Give one fleet.Agent or fleet.Pipeline. For a name, use AgentRunner.from_project.")
        if not (declared or model_call) and not options.keys() & {"provider", "model"}:
            raise Refused(
                'AgentRunner needs a model. Give model_call=FUNCTION, or provider="anthropic" and model="NAME".'
            )
        self._set_up(folderless_project, declared, {**options, "model_call": model_call})

    @classmethod
    def from_project(
        cls,
        folder: Path | str,
        agent: str | Agent | Pipeline,
        model_call: Callable[..., Any] | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A project's agent, with its tools, contract, reviewer and hooks. The options override its file."""
        load_env_file(Path(folder))
        runner = cls.__new__(cls)
        runner._set_up(
            partial(load_project, Path(folder).absolute()), agent, {**options, "model_call": model_call}
        )
        return runner

    def _set_up(
        self, load: Callable[[], Project], agent: str | Declaration | None, options: Mapping[str, Any]
    ) -> None:
        self._load, self._declared = load, agent if isinstance(agent, Declaration) else None
        self._target = Target("agent", agent) if isinstance(agent, str) else agent.target if agent else None
        self._options = read_options(RunnerOptions, options, "AgentRunner")
        self._unused = [self._new_project()]  # made now, so that a mistake is raised where it was written
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopProject] = {}
        self._records: dict[str, LocalRecords] = {}
        self._portal: Portal | None = None
        self._close_portal: Callable[[], object] = lambda: None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Close the connections and MCP servers that `run_turn` opened. A later turn opens them again."""
        with self._lock:
            self._portal, close = None, self._close_portal
        close()

    async def aclose(self) -> None:
        """The same, for those that `arun_turn` opened."""
        await _close(self._by_loop)

    def run_turn(
        self, messages: Messages = None, state: State = None, **options: Unpack[TurnOptions]
    ) -> TurnResult:
        """Run a turn on text or on messages in OpenAI's chat form. With `state`, go on from an earlier result."""
        with self._lock:
            if self._portal is None:
                self._portal = Portal()
                self._close_portal = weakref.finalize(
                    self, self._portal.close, partial(_close, self._by_loop)
                )
            portal = self._portal
        return portal.call(self.arun_turn(messages, state, **options))

    async def arun_turn(
        self, messages: Messages = None, state: State = None, **options: Unpack[TurnOptions]
    ) -> TurnResult:
        turn = read_options(TurnOptions, options, "A turn")
        project, target, definition = await self._prepared()
        tree = self._tree(messages, state, turn, target, definition)
        watchers = {name: [self._options[name]] for name in _WATCHERS if name in self._options}
        caller = TurnCaller(
            WatchingHooks(project.extensions.hooks | watchers),
            self._records,
            [*_stop_checks(self._options), *_stop_checks(turn)],
            self._options.get("on_approval"),
            _decision(turn),
        )
        drive = LocalDrive(tree, tree.id, project, caller)
        try:
            if drive.run.result and not drive.run.result.ok:
                drive.record([e.Retried()])
            if "message" in turn:
                drive.receive(turn["message"])
            return turn_result(tree, drive.run, await drive.until_end_or_wait())
        finally:
            await caller.observers.flush(HOOK_SECONDS)

    def _new_project(self) -> _LoopProject:
        project = with_declared(self._load(), self._declared) if self._declared else self._load()
        project = reduce(with_declared, self._options.get("subagents", ()), project)
        return _LoopProject(equipped(project, self._options))

    async def _prepared(self) -> tuple[Project, Target, Definition]:
        loop = asyncio.get_running_loop()
        with self._lock:
            if loop not in self._by_loop:
                for closed in [other for other in self._by_loop if other.is_closed()]:
                    del self._by_loop[closed]
                self._by_loop[loop] = self._unused.pop() if self._unused else self._new_project()
            own = self._by_loop[loop]
        async with own.freezing:
            if own.frozen is None:
                own.project, target, definition = await define(own.project, self._target, self._options)
                own.frozen = target, definition
        return own.project, *own.frozen

    def _tree(
        self,
        messages: Messages,
        state: State,
        turn: Mapping[str, Any],
        target: Target,
        definition: Definition,
    ) -> LocalTree:
        if state is None:
            if _decision(turn):
                raise Refused("A decision needs the turn that waits for it. Pass state=result.state() too.")
            tree = LocalTree(definition)
        else:
            tree = LocalTree.from_state(state)
            run = tree.run(tree.id)
            has_none_new = not messages or messages == messages_of(tree, run)
            if has_none_new or _is_same(self._job(messages, turn, target), run):
                return _with_limits_of(definition, tree)
            if not run.result:
                raise Refused(
                    "This state is of a turn that has not ended, and the messages are not that turn's. "
                    "Finish it first with run_turn(state=state), or leave the state out to start afresh."
                )
            tree = tree.successor(definition)
        submitted = e.Submitted(self._job(messages, turn, target), "")
        tree.journals[tree.id] = [e.Entry(submitted, time.time_ns() // 1_000_000)]
        return tree

    def _job(self, messages: Messages, turn: Mapping[str, Any], target: Target) -> Job:
        if not messages:
            raise Refused('A turn needs text, or messages such as [{"role": "user", "content": "Hello"}].')
        if isinstance(messages, Mapping) and "role" in messages:
            messages = [messages]
        row = {"input" if isinstance(messages, str | Mapping) else "messages": messages}
        row |= {name: turn[name] for name in ("tenant", "pii", "classification") if name in turn}
        workspace = self._options.get("workspace")
        defaults = RowDefaults(target, workspace=workspace and str(Path(workspace).absolute()))
        return replace(parse_row(row, defaults, 1), traceparent=current_traceparent())


async def _close(by_loop: dict[asyncio.AbstractEventLoop, _LoopProject]) -> None:
    if own := by_loop.pop(asyncio.get_running_loop(), None):
        await own.project.aclose()


def _stop_checks(options: Mapping[str, Any]) -> list[Callable[[], object]]:
    event = options.get("stop_event")
    return [check for check in (event and event.is_set, options.get("should_stop")) if check]


def _decision(turn: Mapping[str, Any]) -> CallersDecision | None:
    if "answer" in turn:
        return CallersDecision(True, result=(turn["answer"],), is_answer=True)
    if "outcome" in turn:
        return CallersDecision(True, turn.get("note"), (turn["outcome"],))
    if "arguments" in turn:
        if turn.get("approve") is not True:
            raise Refused("`arguments` are those to run the call with. Pass approve=True too.")
        return CallersDecision(True, turn.get("note"), arguments=plain_json(turn["arguments"]))
    return CallersDecision(turn["approve"] is True, turn.get("note")) if "approve" in turn else None


def _is_same(job: Job, run: RunState) -> bool:
    return (job.input, job.messages) == (run.job.input, run.job.messages)


def _with_limits_of(current: Definition, tree: LocalTree) -> LocalTree:
    """A turn keeps the definition that it began with, but a limit that stopped it can be raised."""
    agents = {
        name: replace(agent, limits=current.agents.get(name, agent).limits)
        for name, agent in tree.definition.agents.items()
    }
    tree.definition = replace(tree.definition, agents=agents)
    return tree

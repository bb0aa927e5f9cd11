"""What a turn in process gives back. All of it is read from the journal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleet.core import events as e
from fleet.core.jobs import Artifact
from fleet.core.json_text import parse_json_or
from fleet.core.state import RunState, TurnState
from fleet.core.status import Status
from fleet.core.usage import Usage
from fleet.core.values import Json, as_text
from fleet.jobs.chat import chat_form
from fleet.privacy.fence import unfenced
from fleet.runner.tree import LocalTree
from fleet.views.decisions import Waiting


@dataclass(frozen=True, slots=True)
class TurnStep:
    """One model call or one tool call. Its texts are as the model saw them: masked, if the turn is."""

    kind: Literal["model", "tool"]
    name: str  # of the model or the tool
    ok: bool
    text: str  # the reply, the result or the error
    seconds: float
    arguments: Json = None
    usage: Usage = Usage()


@dataclass(frozen=True, slots=True)
class TurnResult:
    """How a turn ended, or what it waits for. A failure is a result like any other."""

    status: Status
    stop_reason: str
    final_text: str
    output: Json  # the text, or the JSON in it where a contract asks for that
    error: str | None
    usage: Usage
    nudges: dict[str, int]
    tool_errors: int
    artifacts: tuple[Artifact, ...]
    warnings: tuple[str, ...]
    waiting: Waiting | None  # the call that a person must decide about
    messages: list[dict[str, Json]] = field(repr=False)  # in OpenAI's chat form, with real values
    steps: list[TurnStep] = field(repr=False)
    _tree: LocalTree = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.status == "succeeded"

    @property
    def run_id(self) -> str:
        return self._tree.id

    def state(self) -> dict[str, Json]:
        """JSON from which `run_turn` goes on. It holds the vault, so it is as private as the input."""
        return dict(self._tree.to_state())


@dataclass(frozen=True, slots=True)
class Standstill:
    """Why a turn that has not ended cannot go on by itself."""

    reason: str
    note: str | None = None
    waiting: Waiting | None = None


def turn_result(tree: LocalTree, run: RunState, standstill: Standstill | None) -> TurnResult:
    """A pipeline has no conversation of its own, so its text is its output, and its steps are its stages'."""
    result = run.result
    if isinstance(run, TurnState):
        turns, text = [run], tree.vault.restore_output((run.attempt and run.attempt.answer) or "")
    else:
        turns = _turns(tree)
        text = as_text(result.output) if result and result.ok else ""
    stop_reason = result.stop_reason if result else standstill and standstill.reason
    assert stop_reason
    return TurnResult(
        result.status if result else "waiting",
        stop_reason,
        text,
        result.output if result else None,
        result.error if result else standstill.note if standstill else None,
        result.usage if result else sum((turn.usage for turn in _turns(tree)), Usage()),
        result.nudges if result else dict(sum((Counter(turn.nudges) for turn in turns), Counter[str]())),
        result.tool_errors if result else sum(turn.tool_errors for turn in turns),
        result.artifacts if result else (),
        result.warnings if result else tuple(run.warnings),
        standstill.waiting if standstill else None,
        messages_of(tree, run),
        [step for turn in turns for step in _steps_of(turn, tree.journals[turn.id])],
        tree,
    )


def _turns(tree: LocalTree) -> list[TurnState]:
    return [run for run in map(tree.run, tree.journals) if isinstance(run, TurnState)]


def _steps_of(run: TurnState, journal: Sequence[e.Entry]) -> list[TurnStep]:
    return [step for entry in journal if (step := step_of(run, journal, entry))]


def messages_of(tree: LocalTree, run: RunState) -> list[dict[str, Json]]:
    if not isinstance(run, TurnState):
        return []
    messages = chat_form(run.attempt.transcript if run.attempt else run.job.messages)
    return list(tree.vault.restore_json(messages))


def step_of(run: RunState, journal: Sequence[e.Entry], entry: e.Entry) -> TurnStep | None:
    """The step that the entry ends, if it ends one."""
    event, cause = entry.event, journal[entry.cause or 0]
    seconds = (
        (entry.at_ms - cause.at_ms) / 1000 if isinstance(cause.event, e.ModelCalled | e.ToolCalled) else 0
    )
    match event, cause.event:
        case e.ModelAnswered(message=message, usage=usage), e.ModelCalled(route=route):
            return TurnStep("model", route.model, True, message.text, seconds, usage=usage)
        case e.ModelFailed(error=error), e.ModelCalled(route=route):
            return TurnStep("model", route.model, False, error, seconds)
        case e.ToolAnswered() as answer, _ if isinstance(run, TurnState):
            request, text = run.calls[answer.call].request, answer.whole or unfenced(answer.content)
            arguments = parse_json_or(request.arguments, request.arguments)
            return TurnStep("tool", request.name, not answer.is_error, text, seconds, arguments)
    return None

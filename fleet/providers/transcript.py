"""Puts a transcript in the shape that every API accepts.

That shape is one system text, then user and assistant turns in alternation, with nothing blank and
each tool call answered at once. A message comes out the same whatever follows it, because prompt
caches and signed thinking both depend on an unchanged prefix.
"""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from fleet.core.messages import Attachment, Message, Opaque, Part, Text, ToolCall, ToolResult
from fleet.core.plans import ToolSpec
from fleet.providers.bodies import Body
from fleet.providers.protocol import NOTE, ModelRequest
from fleet.providers.tool_schemas import adapted

_NOTHING = "(empty)"
_NO_RESULT = "This call did not run."
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME = 64
_LONGEST_ID = 40


@dataclass(slots=True)
class UserTurn:
    results: list[ToolResult] = field(default_factory=list)  # one for each call before it, in order
    parts: list[Text | Attachment] = field(default_factory=list)


@dataclass(slots=True)
class AssistantTurn:
    parts: list[Text | ToolCall | Opaque] = field(default_factory=list)


@dataclass(slots=True)
class Transcript:
    system: str
    turns: list[UserTurn | AssistantTurn]


def arrange(request: ModelRequest, *, unbind: bool = False, tools_as_text: bool = False) -> Transcript:
    """With `unbind`, all reasoning is left out. With `tools_as_text`, calls and results become text."""
    messages, origin = request.messages, str(request.route)
    opening = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
    system = [request.system, *(p.text for m in messages[:opening] for p in m.parts if isinstance(p, Text))]
    bound_from = len(messages) if unbind else _last_unbound(request, origin)

    turns = _Turns()
    for position in range(opening, len(messages)):
        message = messages[position]
        if tools_as_text:
            message = _tools_as_text(message)
        if message.role != "assistant":
            # Few models take a system message after the first turn, so a later one speaks as the user.
            turns.add_user(message)
        elif message.origin == origin and position >= bound_from:
            turns.add_assistant(message, own=True, last=position == len(messages) - 1)
        else:
            turns.add_assistant(message.portable(), own=False, last=False)
    return Transcript("\n\n".join(text for text in system if text.strip()), turns.finish())


@lru_cache(maxsize=1024)
def wire_name(name: str) -> str:
    """A tool's name as every API accepts it."""
    return _fitted(name, _LONGEST_NAME)


def tool_definition(tool: ToolSpec, schema_key: str = "parameters") -> Body:
    schema = adapted(tool.parameters).schema
    return {"name": wire_name(tool.name), "description": tool.description, schema_key: schema}


def is_worth_caching(request: ModelRequest, transcript: Transcript) -> bool:
    """The transcript is worth the dearer write only if another call is likely to read it."""
    if request.prompt_cache == "auto":
        return bool(request.tools) or len(transcript.turns) > 1
    return request.prompt_cache == "on"


def joined_text(parts: list[Text | Attachment] | list[Text | ToolCall | Opaque]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Text))


def _fitted(text: str, longest: int) -> str:
    if 0 < len(text) <= longest and not _UNSAFE.search(text):
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{_UNSAFE.sub('_', text)[: longest - 9]}_{digest}"


def _last_unbound(request: ModelRequest, origin: str) -> int:
    """The position of the last reply that was written without the reasoning before it."""
    for position in range(len(request.messages) - 1, -1, -1):
        message = request.messages[position]
        if message.origin == origin:
            for part in message.parts:
                if isinstance(part, Opaque) and part.block.get("type") == NOTE and part.block.get("unbound"):
                    return position
    return 0


def _tools_as_text(message: Message) -> Message:
    if not any(isinstance(part, ToolCall | ToolResult) for part in message.parts):
        return message
    return Message(message.role, tuple(map(_part_as_text, message.parts)))


def _part_as_text(part: Part) -> Part:
    if isinstance(part, ToolCall):
        return Text(f"[Called {part.name} with {part.arguments}]")
    return _result_as_text(part) if isinstance(part, ToolResult) else part


def _result_as_text(result: ToolResult) -> Text:
    return Text(f"[Result of {result.tool or 'a tool'}]\n{result.content}", "external", result.tool)


class _Turns:
    def __init__(self) -> None:
        self._turns: list[UserTurn | AssistantTurn] = []
        self._ids: set[str] = set()
        # The calls of the last assistant turn: each as it is sent, after its id in the transcript.
        self._calls: list[tuple[str, ToolCall]] = []
        self._results: dict[str, ToolResult] = {}  # by the id that is sent

    def add_user(self, message: Message) -> None:
        turn = self._user_turn()
        for part in message.parts:
            if isinstance(part, ToolResult):
                self._answer(part, turn)
            elif isinstance(part, Attachment) or (isinstance(part, Text) and part.text.strip()):
                turn.parts.append(part)

    def add_assistant(self, message: Message, *, own: bool, last: bool) -> None:
        parts: list[Text | ToolCall | Opaque] = [
            part
            for part in message.parts
            if isinstance(part, ToolCall)
            or (isinstance(part, Text) and part.text.strip())
            or (isinstance(part, Opaque) and part.block.get("type") != NOTE)
        ]
        # Reasoning that led to nothing is refused, unless the model paused and is to go on from it.
        if not parts or (not last and all(isinstance(part, Opaque) for part in parts)):
            return
        turn = self._turns[-1] if self._turns else None
        if self._calls or not isinstance(turn, AssistantTurn):
            self._close_user_turn()
            self._turns.append(turn := AssistantTurn())
        turn.parts += [self._call(part, own) if isinstance(part, ToolCall) else part for part in parts]

    def finish(self) -> list[UserTurn | AssistantTurn]:
        if self._calls or not self._turns or isinstance(self._turns[-1], UserTurn):
            self._close_user_turn()
        return self._turns

    def _user_turn(self) -> UserTurn:
        turn = self._turns[-1] if self._turns else None
        if not isinstance(turn, UserTurn):
            self._turns.append(turn := UserTurn())
        return turn

    def _close_user_turn(self) -> None:
        turn = self._user_turn()
        turn.results = [
            self._results.get(call.id) or ToolResult(call.id, call.name, _NO_RESULT, is_error=True)
            for _, call in self._calls
        ]
        self._calls, self._results = [], {}
        if not turn.results and not turn.parts:
            turn.parts.append(Text(_NOTHING))

    def _call(self, call: ToolCall, own: bool) -> ToolCall:
        sent_id, name = call.id if own else _fitted(call.id, _LONGEST_ID), wire_name(call.name)
        if sent_id in self._ids:
            sent_id = _fitted(f"{sent_id}#{len(self._ids)}", _LONGEST_ID)
        self._ids.add(sent_id)
        sent = call if (sent_id, name) == (call.id, call.name) else replace(call, id=sent_id, name=name)
        self._calls.append((call.id, sent))
        return sent

    def _answer(self, result: ToolResult, turn: UserTurn) -> None:
        for given_id, call in self._calls:
            if given_id == result.call_id and call.id not in self._results:
                if call.id != given_id or not result.content.strip():
                    content = result.content if result.content.strip() else _NOTHING
                    result = replace(result, call_id=call.id, content=content)
                self._results[call.id] = result
                return
        turn.parts.append(_result_as_text(result))

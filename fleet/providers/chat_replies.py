"""Chat Completions replies, as vLLM, Ollama, llama.cpp, Gemini and gateways really send them.

Any field may be missing, tool calls are known by their presence, and fields that Fleet does not know
are kept and sent back, because some servers sign their reasoning with them.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from fleet.core.messages import Opaque, Part, Text, ToolCall
from fleet.core.usage import Usage
from fleet.core.values import Json, as_text
from fleet.providers.bodies import Body, arguments_object, arguments_text, count, other_fields, tool_call
from fleet.providers.inline_thinking import InlineThinking, without_thinking
from fleet.providers.protocol import OnDelta
from fleet.providers.wire import ErrorInReply, Gatherer, Reading, stop_of

_REASONING = ("reasoning_content", "reasoning")
_REPLAYED = (*_REASONING, "reasoning_details", "thinking_blocks", "extra_content")
_HEAD = ("id", "model", "usage", "service_tier")
_TEXT_PARTS = ("text", "output_text")
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")


def read_completion(body: Body, usage: Usage | None) -> Reading:
    choice, *others = body["choices"]
    reason = _reason(choice)
    if choice.get("error") or str(reason).lower() in _FAILURES:
        raise ErrorInReply(choice)
    message, stop = _message(choice), stop_of(reason)
    if not message and reason is None:
        raise ValueError("no message")
    calls = _calls(message)
    if stop == "tool_calls" and not calls:  # some gateways put the text and the calls in separate choices
        calls = [call for other in others for call in _calls(_message(other))]

    parts: list[Part] = []
    replayed = {name: message[name] for name in _REPLAYED if message.get(name)}
    if calls and message.get("reasoning_content") == "":  # DeepSeek wants even this back
        replayed["reasoning_content"] = ""
    if replayed:
        parts.append(Opaque(replayed))
    content = message.get("content")
    if text := without_thinking(_text(content)):
        parts.append(Text(text, "external", "model"))
    parts += (call for call in map(_call, calls) if call.name or call.arguments.strip())
    if refusal := message.get("refusal") or _parts_of_type(content, "refusal"):
        return Reading(parts, "refused", as_text(refusal), usage)
    return Reading(parts, stop, reason, usage)


def read_usage(usage: Json) -> Usage | None:
    prompt = count(usage, "prompt_tokens") or count(usage, "input_tokens")
    # Some servers count reasoning, which they bill as output, in the total alone.
    output = max(
        count(usage, "completion_tokens"),
        count(usage, "output_tokens"),
        count(usage, "total_tokens") - prompt,
    )
    if not prompt or not (output or usage.get("completion_tokens") == 0):
        return None
    read = (
        count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "cache_read_input_tokens")
    )
    written = count(usage, "prompt_tokens_details", "cache_write_tokens")
    written = written or count(usage, "cache_creation_input_tokens")
    if read + written > prompt:  # a gateway passed on Anthropic's count, which leaves the cache out
        prompt += read + written
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    return Usage(prompt, output, read, written, reasoning_tokens=reasoning)


def _reason(choice: Body) -> str | None:
    """A gateway may say `stop` where the model's own reason was a bad one."""
    native = choice.get("native_finish_reason")
    is_bad = stop_of(native) in ("truncated", "refused", "no_answer")
    reason = native if is_bad else choice.get("finish_reason")
    return str(reason) if reason else None


def _message(choice: Body) -> Body:
    return choice.get("message") or choice.get("delta") or {}


def _calls(message: Body) -> list[Body]:
    calls = message.get("tool_calls") or message.get("function_call") or []
    listed = calls if isinstance(calls, list) else [calls]
    return [call if "function" in call else _nested(call) for call in listed if call]


def _nested(call: Body) -> Body:
    function = {name: call.get(name) for name in ("name", "arguments")}
    return {**(other_fields(call, *function) or {}), "function": function}


def _call(call: Body) -> ToolCall:
    function = call["function"] or {}
    native = other_fields(call, "id", "index", "type", "function")
    return tool_call(call.get("id"), function.get("name"), function.get("arguments"), native)


def _text(content: Json) -> str:
    if isinstance(content, list):
        return "".join(map(_part_text, content))
    if isinstance(content, dict) and content.get("type") in _TEXT_PARTS:
        return _text(content.get("text"))
    return "" if content is None else as_text(content)


def _part_text(part: Json) -> str:
    if not isinstance(part, dict):
        return _text(part)
    is_text = part.get("type", "text") in _TEXT_PARTS and not part.get("thought")
    return _text(part.get("text")) if is_text else ""


def _parts_of_type(content: Json, kind: str) -> str:
    parts = content if isinstance(content, list) else ()
    return "".join(_text(p.get(kind)) for p in parts if isinstance(p, dict) and p.get("type") == kind)


@dataclass(slots=True)
class _StreamedCall:
    index: int | None
    name: str = ""
    fields: Body = field(default_factory=dict)  # its id, and whatever else came beside its function
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        """Servers also open with an empty object, or repeat in each piece all that went before."""
        joined = "".join(self.pieces)
        if len(self.pieces) < 2 or arguments_object(joined) is not None:
            return joined
        *earlier, last = self.pieces
        if last.startswith(earlier[-1]) or last == "".join(earlier):
            return last if arguments_object(last) is not None else joined
        return joined.removeprefix("{}")

    def is_repeated_by(self, given_id: str | None, piece: str) -> bool:
        return bool(given_id) and given_id == self.fields.get("id") and self.arguments in (piece, "{}")


class CompletionGatherer(Gatherer):
    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._inline = InlineThinking(on_delta)
        self._head: Body = {}
        self._message: Body = {}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[_StreamedCall] = []
        self._reason: str | None = None
        self._closed = False

    @property
    def complete(self) -> bool:
        return self._reason is not None or (self._closed and bool(self._pieces or self._calls))

    def add(self, event: Body) -> None:
        if event.get("error") or event.get("object") == "error":
            raise ErrorInReply(event)
        self._head.update({name: event[name] for name in _HEAD if event.get(name)})
        for choice in (event.get("choices") or ())[:1]:
            if choice.get("error"):
                raise ErrorInReply(choice)
            is_first = not (self._pieces or self._calls)  # a later `message` only repeats the deltas
            self._extend(choice.get("delta") or (choice.get("message") if is_first else None) or {})
            if stop_of(self._reason) in ("answered", "tool_calls"):  # a closing `stop` undoes no bad end
                self._reason = _reason(choice) or self._reason
            if choice.get("usage"):
                self._head["usage"] = choice["usage"]

    def close(self) -> None:
        self._closed = True

    def body(self) -> Body:
        self._inline.flush()
        texts = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        calls = [{**c.fields, "function": {"name": c.name, "arguments": c.arguments}} for c in self._calls]
        message = {**self._message, **texts, "tool_calls": calls}
        return {**self._head, "choices": [{"message": message, "finish_reason": self._reason}]}

    def _extend(self, delta: Body) -> None:
        content = delta.get("content")
        texts = {name: _text(delta.get(name)) for name in ("content", "refusal", *_REASONING)}
        texts["refusal"] += _parts_of_type(content, "refusal")
        for name, piece in texts.items():
            if piece:
                self._pieces[name].append(piece)
        thinking = texts["reasoning_content"] or texts["reasoning"] or _parts_of_type(content, "thinking")
        if thinking:
            self._on_delta("thinking", thinking)
        if texts["content"]:
            self._inline.add(texts["content"])
        if delta.get("reasoning_content") == "":
            self._message["reasoning_content"] = ""
        if delta.get("reasoning_details"):
            self._message.setdefault("reasoning_details", []).extend(delta["reasoning_details"])
        if delta.get("extra_content"):
            self._message["extra_content"] = delta["extra_content"]
        for fragment in _calls(delta):
            function = fragment["function"] or {}
            name, piece = function.get("name") or "", arguments_text(function.get("arguments") or "")
            call = self._call_for(fragment.get("index"), fragment.get("id"), name, piece)
            call.fields |= {key: given for key, given in fragment.items() if key != "function" and given}
            if name != call.name and not (call.name and call.pieces):
                call.name += name
            if piece:
                call.pieces.append(piece)

    def _call_for(self, index: int | None, given_id: str | None, name: str, piece: str) -> _StreamedCall:
        """The call that a fragment goes on with. Servers leave out the index, the id or both."""
        # Some servers repeat a call's id and name on each fragment, down to an empty last one.
        may_open = bool(name and (piece or not given_id))
        for call in reversed(self._calls):
            known_id = call.fields.get("id")
            if index is not None and index != call.index:
                continue
            if name and given_id and known_id not in (None, given_id):
                continue
            if index is None and given_id and known_id != given_id:
                continue
            if may_open and call.name and not call.is_repeated_by(given_id, piece):
                is_another = index is None and name != call.name
                if is_another or arguments_object(call.arguments) is not None:
                    break
            return call
        self._calls.append(_StreamedCall(index))
        return self._calls[-1]

"""What a model is shown of a transcript. The transcript itself only grows, and rules and contracts see all of it.

The view is the task, then a summary of the oldest rounds, then the other rounds, in which a passage may be cut
down to a reference. The plan, what the user has said and standing instructions are neither cut nor summarised.
The view follows from the journal alone, so it is the same after a resume, and between two compactions it only
grows, as prompt caches and signed thinking need.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet.core import continuation
from fleet.core.excerpts import beginning, last_words
from fleet.core.messages import Message, Part, Text, ToolResult
from fleet.core.plans import SKILL_FILE
from fleet.core.state import Attempt, CallState, View
from fleet.core.tools import READ_RESULT, READ_SKILL
from fleet.privacy.fence import fence, unfenced
from fleet.toolkit.arguments import parse_arguments

NOTICE_BYTES = 250  # what a passage that is cut down costs, beside its beginning

_SUMMARY = "Your earlier steps no longer fit in your context. This is a summary of them:"


@dataclass(frozen=True, slots=True)
class Passage:
    """Outside text that can be read again by its reference: a tool's result, or what a stage or a child passed on."""

    reference: int  # a result's is its call's number; any other's is negative
    position: int  # of its message
    index: int  # of its part
    source: str
    shown: str  # as it is in the transcript
    call: CallState | None = None  # whose result it is

    @property
    def whole(self) -> str | None:
        """If what is shown is only its beginning."""
        return self.call.answer.whole if self.call and self.call.answer else None

    @property
    def is_plan(self) -> bool:
        return bool(self.call and self.call.answer and self.call.answer.checklist)

    @property
    def is_users_answer(self) -> bool:
        return bool(self.call and self.call.spec and self.call.spec.asks and self.call.succeeded)

    @property
    def subject(self) -> str | None:
        """If it is a standing instruction, what it is about: a later one on that subject replaces it."""
        if (call := self.call) is None:
            return self.source if self.source.startswith("hook:") else None
        if call.spec is READ_SKILL and call.succeeded:
            asked = parse_arguments(READ_SKILL, call.request.arguments)
            return f"skill:{asked['name']}" if (asked.get("path") or SKILL_FILE) == SKILL_FILE else None
        return f"call:{call.number}" if call.notes or call.edit or call.decision else None

    @property
    def text(self) -> str:
        return self.whole or unfenced(self.shown)

    def cut_to(self, max_bytes: int) -> str:
        text = self.text
        start = beginning(text, max_bytes)
        notice = (
            f"To make room, only the first {len(start):,} of {len(text):,} characters are shown. To read on, "
            f"call {READ_RESULT.name} with reference {self.reference} and offset {len(start)}."
        )
        return f"{fence(start, self.source)}\n{notice}"


def fair_share(sizes: Iterable[int], total: int) -> int:
    """Max-min fairness: the largest cap under which the sizes add up to no more than the total."""
    ordered = sorted(sizes)
    for index, size in enumerate(ordered):
        if size > (share := total // (len(ordered) - index)):
            return share
        total -= size
    return max(ordered, default=0)


def passages(attempt: Attempt) -> Iterator[Passage]:
    calls, others = iter(attempt.calls), 0
    for position, message in enumerate(attempt.transcript):
        for index, part in enumerate(message.parts):
            if isinstance(part, ToolResult) and position >= attempt.view.task_length:
                call = next(calls)
                yield Passage(call.number, position, index, part.tool, part.content, call)
            elif isinstance(part, Text) and part.trust == "external" and message.role == "user":
                others += 1
                yield Passage(-others, position, index, part.source, part.text)


def kept_whole(candidates: Sequence[Passage], budget: int) -> list[Passage]:
    """The latest plan, the user's answers, and the latest standing instructions that fit a third of the budget.

    Those are a hook's text, a skill's instructions, and what a person said or changed in deciding on a call.
    """
    kept = [passage for passage in candidates if passage.is_users_answer]
    kept += [passage for passage in candidates if passage.is_plan][-1:]
    room, subjects = budget // 3, set()
    for passage in reversed(candidates):
        if passage.is_users_answer or (subject := passage.subject) is None or subject in subjects:
            continue
        subjects.add(subject)
        if (size := len(passage.shown.encode())) <= room:
            kept.append(passage)
            room -= size
    return kept


def shortened(attempt: Attempt, max_bytes: Mapping[int, int], start: int = 0) -> list[Message]:
    """The transcript, with the passages that have these references cut down, in the task and from `start` on."""
    messages = list(attempt.transcript)
    for passage in passages(attempt) if max_bytes else ():
        if passage.reference in max_bytes and not attempt.view.task_length <= passage.position < start:
            message = messages[passage.position]
            parts = list(message.parts)
            text = passage.cut_to(max_bytes[passage.reference])
            parts[passage.index] = _with_text(parts[passage.index], text)
            messages[passage.position] = replace(message, parts=tuple(parts))
    return messages


def _with_text(part: Part, text: str) -> Part:
    if isinstance(part, ToolResult):
        return replace(part, content=text)
    assert isinstance(part, Text)
    return replace(part, text=text)


def shown(attempt: Attempt, view: View) -> list[Message]:
    messages = shortened(attempt, view.shortened, view.summarised)
    if view.summarised:
        summary = Message.user(f"{_SUMMARY}\n{fence(view.summary, 'summary')}", "external", "summary")
        messages[view.task_length : view.summarised] = [summary, *_never_summarised(attempt, view)]
    if attempt.unfinished:
        written = last_words(attempt.unfinished, view.budget // 2) if view.budget else attempt.unfinished
        messages += continuation.request(written)
    return messages


def _never_summarised(attempt: Attempt, view: View) -> list[Message]:
    """Of the rounds that were summarised, in their order."""
    replaced = range(view.task_length, view.summarised)
    kept = {at: attempt.transcript[at] for at in replaced if _is_from_user(attempt.transcript[at])}
    candidates = [passage for passage in passages(attempt) if passage.position in replaced]
    for passage in kept_whole(candidates, view.budget_at_summary):
        text = passage.shown
        if passage.call and not passage.is_plan:
            text = (
                f"You called {passage.source} with {passage.call.request.arguments}, and were told:\n{text}"
            )
        kept[passage.position] = Message.user(text, "system", passage.source)
    return [kept[position] for position in sorted(kept)]


def _is_from_user(message: Message) -> bool:
    return message.role == "user" and any(
        isinstance(part, Text) and part.trust == "user" for part in message.parts
    )

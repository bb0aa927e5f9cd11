"""A turn's first messages. What the operator wrote goes as it is; everything else is masked in one pass,
so that a value found in one section is hidden in all the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fleet.core.events import Warned
from fleet.core.fold import own_messages
from fleet.core.lineage import Briefing
from fleet.core.messages import Document, Image, Message, Opaque, Part, Text, ToolCall, ToolResult, Trust
from fleet.core.plans import Agent, PrivacyMode
from fleet.core.shared_state import recent_turns
from fleet.core.state import TurnState
from fleet.core.templates import message_text
from fleet.core.values import Json, as_text, without_keys
from fleet.perform.context import Context, hides
from fleet.perform.placeholders import with_notice, without_ruined
from fleet.perform.quoted_files import read_files
from fleet.privacy.detections import PrivacyBlocked
from fleet.privacy.fence import fence
from fleet.toolkit.arguments import parse_arguments

_ATTACHMENTS = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")
_STORED_ELSEWHERE = ("previous_response_id", "conversation")


@dataclass(frozen=True, slots=True)
class _Section:
    title: str
    content: Json
    trust: Trust
    source: str
    fenced_as: str | None = None  # last of all, or the scan for injections would find the fence itself

    def part(self) -> Text:
        text = fence(as_text(self.content), self.fenced_as) if self.fenced_as else as_text(self.content)
        return Text(f"## {self.title}\n{text}", self.trust, self.source)


async def opening_messages(
    context: Context, run: TurnState, mode: PrivacyMode | None
) -> tuple[tuple[Message, ...], list[Warned]]:
    if run.job.request:
        return await _verbatim(context, mode), context.take_warnings()

    if run.job.attachments and hides(mode):
        raise PrivacyBlocked(_unscannable("an attachment"))

    briefing, revision = run.lineage.briefing, run.submitted.revision
    rounds = revision.rounds if revision else ()
    before = list(_sections(briefing, await read_files(context)))
    errors = context.project.secrets.text("\n".join(run.errors))
    errors = await without_ruined(context, errors)
    refusal = [_Section("Your last attempt was refused", errors, "system", "contract")] if run.errors else []
    sections = before + await _answers_so_far(context, run) + refusal
    warnings: list[Warned] = []
    for section in sections:
        if section.trust == "external":
            warnings += await context.screen_for_injection(section.content, section.source)

    if hides(mode):
        await _learn_from_open_turns(context, run.plan, mode)
        for value, kind in (known for past in rounds for known in past.personal.items()):
            (await context.host.vault()).placeholder(kind, value)
    exposed = [None if section.trust == "operator" else section.content for section in sections]
    given = [run.job.input if briefing.with_input else None, texts_of(run.job.messages, mode)]
    reworked = [[await without_ruined(context, past.output, mode), past.text] for past in rounds]
    everything: Json = [exposed, given, reworked]
    contents, (job_input, texts), feedback = await context.mask(everything, mode) if mode else everything

    parts = [
        (section if section.trust == "operator" else replace(section, content=content)).part()
        for section, content in zip(sections, contents, strict=True)
    ]
    lead, tail = parts[: len(before)], parts[len(before) :]
    if run.job.messages:
        messages = list(with_texts(run.job.messages, iter(texts)))
        messages += [Message("user", (*tail,))] if tail else []
    else:
        middle = _input_parts(run.plan, job_input, headed=bool(lead)) if briefing.with_input else []
        whole = (*run.job.attachments, *lead, *middle, *tail)
        messages = [Message("user", whole or (Text("Begin.", "system", "input"),))]
    for output, text in feedback:
        messages += Message("assistant", (Text(as_text(output), "external", "revision"),)), Message.user(text)
    return tuple(messages), warnings + context.take_warnings()


async def _answers_so_far(context: Context, run: TurnState) -> list[_Section]:
    """A fresh attempt need not put the same questions to a person again."""
    sections = []
    for call in run.calls:
        if call.spec and call.spec.asks and call.succeeded and call.answer:
            question = parse_arguments(call.spec, call.request.arguments)["question"]
            said = await context.restore({"question": question, "answer": call.answer.content})
            sections.append(_Section("You have already asked the user", said, "user", "answer"))
    return sections


async def mask_messages(context: Context, messages: tuple[Message, ...]) -> tuple[Message, ...]:
    masked = await context.mask(texts_of(messages, context.run.privacy))
    return tuple(with_texts(messages, iter(masked)))


async def _learn_from_open_turns(context: Context, agent: Agent, mode: PrivacyMode | None) -> None:
    """A session's unmasked turns are masked as they are sent, and what they give away must be known first."""
    turns = recent_turns(await context.host.history(), agent.max_history_bytes)
    if texts := [texts_of(turn.messages, mode) for turn in turns if not hides(turn.privacy)]:
        await context.mask(texts, mode)


def _input_parts(agent: Agent, job_input: Json, *, headed: bool) -> list[Text]:
    text = message_text(agent.prompt, job_input)
    return [*([Text("## Input", "system", "heading")] if headed else []), Text(text)]


def _sections(briefing: Briefing, files: dict[str, str]) -> Iterator[_Section]:
    if briefing.instruction:
        yield _Section("Your task", briefing.instruction, "operator", "instruction")
    if briefing.group_feedback:
        yield _Section("Feedback on the last pass", briefing.group_feedback, "external", "group")
    for stage, output in briefing.outputs.items():
        yield _Section(f"Output of stage {stage}", output, "external", f"stage:{stage}")
    if briefing.stage_name:
        yield _Section("This stage", briefing.stage_name, "operator", "pipeline")
    for name, text in briefing.startup.items():
        yield _Section(name, text, "external", f"startup:{name}")
    for pack in briefing.packs:
        yield from (_Section(title, text, "operator", f"pack:{pack.name}") for title, text in pack.inline)
    for path, text in files.items():  # a file's name may be personal too, so it goes with the content
        yield _Section("From the workspace", f"{path}\n{text}", "external", "workspace")
    for stage, notes in briefing.tool_results.items():
        listed = "\n\n".join(f"{note.tool}: {note.result}" for note in notes)
        yield _Section(
            f"Tool results of stage {stage}", listed, "external", f"stage:{stage}", fenced_as=f"stage {stage}"
        )


def texts_of(messages: tuple[Message, ...], mode: PrivacyMode | None) -> list[str]:
    texts = []
    for part in (part for message in messages for part in message.parts):
        match part:
            case Text(text=text) | ToolCall(arguments=text) | ToolResult(content=text):
                texts.append(text)
            case Image() | Opaque() if hides(mode):
                raise PrivacyBlocked(_unscannable("an image"))
            case Document() if hides(mode):
                raise PrivacyBlocked(_unscannable("a PDF"))
    return texts


def with_texts(messages: tuple[Message, ...], texts: Iterator[str]) -> Iterator[Message]:
    def refilled(part: Part) -> Part:
        match part:
            case Text():
                return replace(part, text=next(texts))
            case ToolCall():
                return replace(part, arguments=next(texts))
            case ToolResult():
                return replace(part, content=next(texts))
            case _:
                return part

    return (replace(message, parts=tuple(map(refilled, message.parts))) for message in messages)


async def _verbatim(context: Context, mode: PrivacyMode | None) -> tuple[Message, ...]:
    request = context.run.job.request
    assert request
    if mode is None:
        return own_messages(context.run)
    body = await context.mask(content_of(request.body, mode), mode)
    masked = replace(request, body=request.body | body)
    has_placeholders = mode == "mask" and masked != request
    return (Message("user", (Opaque(with_notice(masked) if has_placeholders else masked.body),)),)


def content_of(body: dict[str, Json], mode: PrivacyMode) -> dict[str, Json]:
    """What there is to mask in a provider's own request."""
    if hides(mode) and (_has_attachment(body) or any(map(body.get, _STORED_ELSEWHERE))):
        raise PrivacyBlocked(_unscannable("an image, a file or a stored conversation"))
    return without_keys(body, "model")


def _has_attachment(data: Json) -> bool:
    if isinstance(data, dict):
        return data.get("type") in _ATTACHMENTS or any(map(_has_attachment, data.values()))
    return isinstance(data, list) and any(map(_has_attachment, data))


def _unscannable(what: str) -> str:
    return f"The job has {what}, which cannot be scanned for personal data, so nothing was sent. Remove it."

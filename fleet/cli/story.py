"""Prints a run's story for a person: a line for each event, its transcript, and its tree."""

from collections.abc import Iterator
from textwrap import indent

from fleet.cli.output import harmless, print_table
from fleet.core.values import as_text
from fleet.service.inspecting.story import MOST_CHILDREN
from fleet.views.events import RunEvent
from fleet.views.runs import RunTree
from fleet.views.story import Story, StoryLine
from fleet.views.wording import counted, dollars, outcome

_LINE_CHARACTERS, _MESSAGE_CHARACTERS = 120, 2000


def print_story(story: Story, *, full: bool) -> None:
    line, message = (None, None) if full else (_LINE_CHARACTERS, _MESSAGE_CHARACTERS)
    for label, text in _facts(story):
        print(harmless(f"{label:<9}{text}"))
    _print_steps(story.lines, line)
    if story.transcript:
        print("\nTranscript, as the model saw it")
        for said, text in story.transcript:
            print(harmless(f"  {said['role']:<11}{indent(_cut(text, message), ' ' * 13).lstrip()}"))
    if story.tree.children:
        print("\nChildren")
        for drawn in _drawn(story.tree, "  "):
            print(harmless(drawn))
    if story.result["output"] is not None:
        print("\nOutput\n" + harmless(indent(_cut(as_text(story.result["output"]), message), "  ")))


def _facts(story: Story) -> Iterator[tuple[str, str]]:
    row, usage = story.result, story.result["usage"]
    yield "Run", story.tree.run_id
    yield "Status", outcome(row["status"], row["stop_reason"])
    batch = f", in batch {row['batch']}" if row["batch"] else ""
    yield "Job", f"{row['id']}, of tenant {row['tenant']}{batch}"
    if story.tree.target:
        model = f", model {row['model']}" if row["model"] else ""
        yield "Target", f"{story.tree.target}, definition {row['definition']}{model}"
    if story.parent:
        yield "Parent", story.parent
    calls = f"{counted(usage['model_calls'], 'model call')}, {counted(usage['tool_calls'], 'tool call')}"
    tokens = f"{usage['input_tokens']:,} input and {usage['output_tokens']:,} output tokens"
    yield "Usage", f"{calls}, {tokens}, cost {dollars(usage['cost'])}"
    if workers := dict.fromkeys(line.event.worker for line in story.lines if line.event.worker):
        yield "Worker", ", then ".join(workers)
    yield "Trace", story.trace_id
    if row["error"]:
        yield "Waits" if row["status"] == "waiting" else "Error", row["error"]
    yield from (("Warning", warning) for warning in row.get("warnings", ()))
    yield from (("File", f"{file['path']} ({file['bytes']:,} bytes)") for file in row.get("artifacts", ()))


def _print_steps(lines: list[StoryLine], width: int | None) -> None:
    endings = [line.event.position for line in lines if line.event.type == "child_ended"]
    omitted, rows = set(endings[MOST_CHILDREN:] if width else ()), []
    for line in lines:
        event = line.event
        if event.position not in omitted:
            at = f"+{_seconds(lines[0].event, event)}"
            took = _seconds(lines[event.cause].event, event) if line.is_outcome and event.cause else ""
            cost = dollars(line.usage.cost) if line.usage else ""
            rows.append([event.position, at, event.cause, took, cost, event.type, _cut(line.summary, width)])
    print()
    print_table(["#", "at", "cause", "took", "cost", "event", ""], rows)
    if omitted:
        print(f"The ends of {len(omitted):,} more children are left out; --full lists them.")


def _seconds(earlier: RunEvent, later: RunEvent) -> str:
    return f"{(later.at - earlier.at).total_seconds() if earlier.at and later.at else 0:.2f} s"


def _drawn(tree: RunTree, margin: str) -> Iterator[str]:
    for child in tree.children:
        is_last = child is tree.children[-1] and not tree.children_omitted
        what = f"{child.stage}: {child.target}" if child.stage else child.target
        how = f"{outcome(child.status, child.stop_reason)}  {dollars(child.usage.cost)}"
        yield f"{margin}{'`' if is_last else '|'}- {child.run_id}  {what}  {how}"
        yield from _drawn(child, margin + ("   " if is_last else "|  "))
    if omitted := tree.children_omitted:
        yield f"{margin}`- and " + ", ".join(f"{count:,} more {status}" for status, count in omitted.items())


def _cut(text: str, most: int | None) -> str:
    if most is None or len(text) <= most:
        return text
    return f"{text[:most]}... ({len(text) - most:,} more characters)"

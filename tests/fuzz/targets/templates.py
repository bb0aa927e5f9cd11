"""`{{input.a}}` in prompts and pipelines."""

from fleet.core.templates import lookup, message_text, placeholders, render, render_text
from tests.fuzz import NEXT, fields

SEEDS = [
    "Hello {{ input.name }}, {{input.items[1].n}} of {{input.items.0}}",
    "{{input}}",
    '{"a": {{{a.b}}}} {{ }} {{no such name}}',
    f"Say {NEXT}{{{{input.name}}}}{NEXT} twice",
]
NAMES = {"input": {"name": "Ada", "items": [None, {"n": 2}]}, "a.b": 1.5}


def read(text: str) -> None:
    placeholders(text)
    lookup(NAMES, text)
    render({"key": [text]}, NAMES)
    message_text(text, NAMES["input"])


def round_trip(text: str) -> None:
    """A value is filled in as it is, even if it looks like a template, and the words around it are kept."""
    before, value, after = fields(text, 3)
    assert render("{{ v }}", {"v": [value]}) == [value]
    if not placeholders(before) and not placeholders(after):
        template = before + "{{v}}" + after
        assert placeholders(template) == ["v"]
        assert render_text(template, {"v": value}) == before + value + after

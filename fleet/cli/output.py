"""Printing, and exit statuses. Text from jobs and models is never taken for markup or terminal codes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from fleet.core.suggestions import first_few
from fleet.core.values import Json
from fleet.views.terminal import harmless as harmless
from fleet.views.terminal import say as say
from fleet.views.wording import counted, dollars, unconfirmed_spend

if TYPE_CHECKING:
    from fleet.core.plans import Route
    from fleet.views.batches import BatchCounts

SUCCEEDED, SOME_FAILED, REFUSED, WAITS_FOR_A_PERSON, INTERRUPTED = 0, 1, 2, 3, 130

_MOST_ROUTES = 10


def say_if_no_model(detectors: Sequence[str]) -> None:
    from fleet.privacy.detector import MISSED

    if "patterns" in detectors and "ner" not in detectors:
        say(f"{MISSED}. To find more, add --detectors patterns,ner.")


def say_if_mock(routes: Iterable["Route"]) -> None:
    if any(route.provider == "mock" for route in routes):
        say("The model is the mock, which follows mock.yaml. For a real one, add --provider and --model.")


def say_routes(routes: Iterable["Route"]) -> None:
    """Where the jobs' words go."""
    names = sorted(str(route) for route in routes if route.provider != "mock")
    if names:
        say(f"It uses {first_few(names, _MOST_ROUTES)}.")


def caveats(batch: "BatchCounts") -> Iterator[str]:
    """What the totals hide. A model may answer although its tool failed, so such a success deserves a look."""
    if batch["unconfirmed"]:
        yield unconfirmed_spend(batch["unconfirmed"])
    for count, column in ((batch["with_tool_errors"], "tool_errors"), (batch["with_warnings"], "warnings")):
        if count:
            yield f"{counted(count, 'job')} succeeded with {column.replace('_', ' ')}. See `{column}` in the results."


def print_json(data: Json) -> None:
    print(json.dumps(data, indent=2, ensure_ascii=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are never cut or wrapped, so that an id can always be copied."""
    table = [list(header), *([_cell(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_rows(columns: Sequence[str], rows: Iterable[Mapping[str, Json]]) -> None:
    """A table of some of the fields that --json gives."""
    print_table(columns, ([shown(column, row[column]) for column in columns] for row in rows))


def shown(field: str, value: Json) -> object:
    """A cost of None is unknown, where any other None is a limit that is not set."""
    if field == "cost" or (field in ("budget", "spent", "held", "unconfirmed") and value is not None):
        return dollars(value)
    if field == "weight":
        return f"{value:g}"
    return ", ".join(value) if isinstance(value, list) else value


def _cell(cell: object) -> str:
    if cell is None:
        return "-"
    return f"{cell:,}" if type(cell) is int else " ".join(harmless(str(cell)).split())

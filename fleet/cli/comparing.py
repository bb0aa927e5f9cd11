"""`fleet compare`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from fleet.cli.connection import connected
from fleet.cli.options import JsonOption
from fleet.cli.output import harmless, print_json, print_table, say
from fleet.core.differences import in_words
from fleet.core.values import Json, as_text
from fleet.service.inspecting import comparing
from fleet.views.comparison import DIFFERING_ROWS, Answer, Comparison, Side
from fleet.views.wording import counted, dollars, duration

_CELL = 50  # characters


async def compare(
    a: Annotated[str, Argument(metavar="A", help="A batch's name or a run's id.")],
    b: Annotated[str, Argument(metavar="B", help="Another of the same kind.")],
    expect: Annotated[str | None, Option(metavar="COLUMN", help="The column of right answers.")] = None,
    field: Annotated[
        str | None, Option(metavar="NAME", help="Compare only this field of the outputs.")
    ] = None,
    limit: Annotated[int, Option(min=0, help="The most differing rows to list.")] = DIFFERING_ROWS,
    as_json: JsonOption = False,
) -> None:
    async with connected() as caller:
        found = await comparing.compare(caller, a, b, expect=expect, field=field, limit=limit)
    if as_json:
        print_json(found)
    else:
        _print(found)
    for warning in found["warnings"]:
        say(warning)


def _print(found: Comparison) -> None:
    a, b = found["a"], found["b"]
    facts = zip(_facts(a), _facts(b), strict=True)
    print_table(["", harmless(a["name"]), harmless(b["name"])], ((*left, right[1]) for left, right in facts))
    on = f" on {harmless(found['field'])}" if found["field"] else ""
    print(
        f"\nThey agree{on} in {found['agreed']:,} of {counted(found['rows'], 'row')} ({found['agreement']:.1%})."
    )
    if (chance := found["p_value"]) is not None:
        verdict = "is unlikely to be chance" if chance < 0.05 else "could be chance"
        print(f"The difference in accuracy {verdict} (p = {chance:.2g}).")
    if found["definition_changes"]:
        print("\nThe definitions differ:")
        for change in found["definition_changes"]:
            print(f"  {harmless(in_words(change))}")
    if rows := found["differing_rows"]:
        some = f"; the first {len(rows):,} are" if found["differing"] > len(rows) else ""
        print(f"\nThe answers differ in {counted(found['differing'], 'row')}{some}:")
        gold = ["expected"] if a["accuracy"] else []
        print_table(
            ["id", *gold, harmless(a["name"]), harmless(b["name"])],
            (
                [r["id"], *([_cut(r["expected"])] if gold else []), _shown(r["a"]), _shown(r["b"])]
                for r in rows
            ),
        )


def _facts(side: Side) -> Iterator[tuple[str, object]]:
    if score := side["accuracy"]:
        yield "correct", f"{score['correct']:,} of {score['rows']:,}"
        yield "accuracy", f"{score['rate']:.1%}"
        yield "95% interval", f"{score['low']:.1%} to {score['high']:.1%}"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in side["stop_reasons"].items())
    yield "failed", f"{side['failed']:,} ({reasons})" if reasons else 0
    yield "cost", dollars(side["cost"])
    yield "tokens", side["tokens"]
    yield "median time", None if side["median_seconds"] is None else duration(side["median_seconds"])


def _shown(answer: Answer) -> str:
    return _cut(answer["value"]) if answer["status"] == "succeeded" else f"({answer['status']})"


def _cut(value: Json) -> str:
    text = as_text(value)
    return text if len(text) <= _CELL else f"{text[: _CELL - 3]}..."

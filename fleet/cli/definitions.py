"""`fleet definition ...`."""

from collections.abc import Iterable
from typing import Annotated

from typer import Argument

from fleet.cli.connection import connected
from fleet.cli.options import JsonOption
from fleet.cli.output import harmless, print_json, print_table, say
from fleet.service.admin import versions
from fleet.views.definitions import Version
from fleet.views.wording import dollars, utc_time

_HELP = "A hash, as a result's `definition` gives it."


async def list_(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Only this agent's or pipeline's.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List each version of each agent and pipeline, with its runs, failures and cost."""
    async with connected() as caller:
        found = await versions.list_versions(caller, name)
    if as_json:
        print_json(found)
    elif found:
        _print_versions(found)
    else:
        say(f"No worker offers {name or 'anything'}, and no run{' of it' if name else ''} has ended.")


async def show(
    digits: Annotated[str, Argument(metavar="HASH", help=_HELP)], as_json: JsonOption = False
) -> None:
    """Print a definition: its prompts, models, tools and limits, as its runs had them."""
    async with connected() as caller:
        shown = await versions.show_definition(caller, digits)
    if as_json:
        print_json(shown)
    else:
        print(harmless(f"# {shown['definition']}\n{shown['text']}"), end="")


async def diff(
    before: Annotated[str, Argument(metavar="A", help=_HELP)],
    after: Annotated[str, Argument(metavar="B", help="The later one.")],
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two definitions, and how the runs of each have fared."""
    async with connected() as caller:
        difference = await versions.diff_definitions(caller, before, after)
    if as_json:
        print_json(difference)
        return
    print(harmless("\n".join(difference["lines"]) or "They are the same."))
    if difference["versions"]:
        print()
        _print_versions(difference["versions"])


definition = {"list": list_, "show": show, "diff": diff}


def _print_versions(found: Iterable[Version]) -> None:
    rows = (
        [
            f"{v['kind']} {v['name']}",
            v["definition"] + " (current)" * v["current"],
            f"{utc_time(v['first_ms']):%Y-%m-%d %H:%M}" if v["first_ms"] else None,
            v["runs"],
            v["failed"],
            dollars(v["cost"]),
            dollars(v["cost_per_run"]) if v["runs"] else None,
        ]
        for v in found
    )
    print_table(["target", "definition", "first run (UTC)", "runs", "failed", "cost", "per run"], rows)

"""`fleet backup`, `restore` and `rekey`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fleet.cli.connection import checked_settings, connected
from fleet.cli.options import JsonOption
from fleet.cli.output import SOME_FAILED, print_json, print_rows, say
from fleet.errors import Refused
from fleet.service.admin import backups, rekeying
from fleet.views.wording import counted

_WHEN = "%Y-%m-%d %H:%M:%S UTC"


async def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="Replaced if it is this fleet's backup.")],
) -> None:
    async with connected() as caller:
        made = await backups.back_up(caller, file)
    say(
        f"{file} has the fleet as it was at {made['taken_at']:{_WHEN}}: "
        f"{counted(made['runs_in_redis'], 'record')} from Redis and "
        f"{counted(made['runs_in_history'], 'run')} from history. Workspaces are not in it."
    )
    keys = " and ".join(made["keys"])
    say(f"It opens only with {keys}: keep a copy apart from it." if keys else "It is not sealed.")


async def restore(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="As `fleet backup` wrote it.")] = None,
    loaded: Annotated[
        bool, Option("--loaded", help="Redis has a snapshot of its own already: only pause, and list.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    if loaded == (file is not None):
        raise Refused("Name a backup's file, or give --loaded if Redis was brought back by other means.")
    restored = await backups.restore(checked_settings(), file, say)
    taken_at = restored["taken_at"]
    when = f" as it was at {taken_at:{_WHEN}}" if taken_at else ""
    say(f"The fleet is back{when}, paused, with {counted(restored['open_jobs'], 'unfinished job')}.")
    if as_json:
        print_json({**restored, "taken_at": taken_at and taken_at.isoformat()})
    else:
        if restored["calls"]:
            say("These writes may have run since, and would run again:")
            print_rows(["id", "tenant", "tool", "state"], restored["calls"])
        if restored["jobs"]:
            say("These jobs may have gone on to call their tools, and would call them again:")
            print_rows(["tenant", "batch", "target", "jobs", "tools"], restored["jobs"])
    if restored["calls"] or restored["jobs"]:
        say("Check each against the system that it writes to, and cancel or reject what has been done.")
    for key_id in restored["missing_keys"]:
        say(
            f"Runs that are sealed under key {key_id} cannot be read, so their writes are not listed. "
            "Add it to FLEET_SECRET_KEY, and list them with: fleet restore --loaded"
        )
    say("Budgets lack what was spent since. Start the workers, and go on with: fleet resume --restored")


async def rekey() -> int | None:
    async with connected() as caller:
        done = await rekeying.rekey(caller)
    for warning in done["warnings"]:
        say(warning)
    say(f"Sealed {counted(done['resealed'], 'payload')} anew, under key {done['key_id']}.")
    for key_id, count in done["unreadable"].items():
        say(f"{counted(count, 'payload')} could not be opened. Add key {key_id} to FLEET_SECRET_KEY.")
    if done["unreadable"]:
        return SOME_FAILED
    if caller.fleet.is_embedded:
        say("Now put the new key in .fleet/key, in place of the old one, which nothing needs.")
    else:
        say("Nothing needs another key now, so it can go once every process has this one first.")
    say("Backups that were made before still need theirs.")
    return None

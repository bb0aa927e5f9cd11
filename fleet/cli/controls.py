"""`fleet cancel`, `pause`, `resume`, `retry`, `forget`, `purge` and `retire`."""

from typing import Annotated

from typer import Argument, Option

from fleet.cli.connection import connected, say_if_no_worker
from fleet.cli.options import FilterOptions, RunOrBatch, given
from fleet.cli.output import SOME_FAILED, say
from fleet.core.units import read_seconds
from fleet.errors import Refused
from fleet.service.caller import Caller
from fleet.service.controls import purging
from fleet.service.controls.dispatch import control
from fleet.service.controls.forgetting import NotAllErased
from fleet.service.health.providers import resume_provider
from fleet.views.runs import Control
from fleet.views.wording import counted


async def _control(
    caller: Caller, action: Control, name: str | None, filters: FilterOptions, **how: bool
) -> int:
    changed = await control(caller, action, name, given(filters), **how)
    for warning in changed["warnings"]:
        say(warning)
    return changed["count"]


async def cancel(
    filters: FilterOptions,
    name: RunOrBatch = None,
    now: Annotated[
        bool, Option("--now", help="Cut the steps in flight short, in place of finishing them.")
    ] = False,
) -> None:
    async with connected() as caller:
        count = await _control(caller, "cancel", name, filters, now=now)
    say(f"Cancelled {counted(count, 'run')}." if count else "There was nothing to cancel.")


async def pause(filters: FilterOptions, name: RunOrBatch = None) -> None:
    async with connected() as caller:
        say(f"Paused {counted(await _control(caller, 'pause', name, filters), 'run')}.")


async def resume(
    filters: FilterOptions,
    name: RunOrBatch = None,
    provider: Annotated[
        str | None, Option(help="Reopen a provider that was paused for its key or credit.")
    ] = None,
    restored: Annotated[bool, Option("--restored", help="Every tenant that `fleet restore` paused.")] = False,
) -> None:
    if provider is not None and (name or given(filters)):
        raise Refused("--provider reopens a provider for everyone, and takes no run, batch or tenant.")
    if restored and (name or given(filters) or provider):
        raise Refused("--restored covers the whole fleet. For one tenant, use --tenant alone.")
    async with connected() as caller:
        if restored:
            from fleet.service.admin.backups import resume_restored

            say(f"Resumed {counted(len(await resume_restored(caller)), 'tenant')}.")
        elif provider is None:
            say(f"Resumed {counted(await _control(caller, 'resume', name, filters), 'run')}.")
        else:
            was_paused = await resume_provider(caller, provider)
            say(f"Provider {provider} is {'open again' if was_paused else 'not paused'}.")
        await say_if_no_worker(caller)


async def retry(
    filters: FilterOptions,
    name: RunOrBatch = None,
    current: Annotated[
        bool, Option("--current", help="Go on under the project's definitions as they are now.")
    ] = False,
    again: Annotated[
        bool, Option("--again", help="Start finished runs over, even if they succeeded.")
    ] = False,
    repeat_effects: Annotated[
        bool, Option("--repeat-effects", help="With --again: even those that have had an effect.")
    ] = False,
) -> None:
    async with connected() as caller:
        how = {"current": current, "again": again, "repeat_effects": repeat_effects}
        if count := await _control(caller, "retry", name, filters, **how):
            say(f"Queued {counted(count, 'run')} again.")
            await say_if_no_worker(caller)
        else:
            say(f"There was no {'finished' if again else 'failed or cancelled'} run to retry.")


async def forget(filters: FilterOptions, name: RunOrBatch = None) -> int | None:
    async with connected() as caller:
        try:
            say(f"Erased the content of {counted(await _control(caller, 'forget', name, filters), 'run')}.")
        except NotAllErased as partly:
            say(str(partly))
            return SOME_FAILED
    return None


async def purge(
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="What ended at least this long ago, such as 7d.")
    ] = None,
    lost_history: Annotated[
        bool,
        Option(
            "--lost-history", help="Give up a history whose database is gone, so that a new one can begin."
        ),
    ] = False,
) -> None:
    if lost_history == (older_than is not None):
        raise Refused("Say what to remove, such as with --older-than 7d.")
    try:
        seconds = 0 if lost_history else read_seconds(older_than if str(older_than)[-1:].isalpha() else None)
    except ValueError:
        raise Refused(
            f"--older-than is {older_than!r}. Give a number with a unit, such as 12h or 7d."
        ) from None
    async with connected() as caller:
        if lost_history:
            lost = counted(await purging.give_up_history(caller), "job")
            return say(f"The results of {lost} are gone with it. Restart the workers to begin a new history.")
        purged = await purging.purge(caller, seconds)
    for warning in purged["warnings"]:
        say(warning)
    return say(
        f"Removed {purged['batches']:,} finished batch(es) and {counted(purged['runs'], 'single run')}."
    )


async def retire(name: Annotated[str, Argument(metavar="NAME", help="As its file was named.")]) -> None:
    async with connected() as caller:
        for target in await purging.retire(caller, name):
            say(f"The {target} is retired.")

"""`fleet tenant ...` and `fleet usage`."""

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Literal

from typer import Argument, Context, Option

from fleet.cli.connection import connected
from fleet.cli.options import JsonOption
from fleet.cli.output import print_json, print_rows, print_table, say, shown
from fleet.core.policy import Window
from fleet.core.units import MAX_DOLLARS, read_dollars, to_dollars
from fleet.errors import Refused
from fleet.files.result_table import write_csv
from fleet.service.admin import keys, spend, tenants
from fleet.views.tenants import SPEND_GROUPS, SPEND_SUMS, Spend, TenantRow
from fleet.views.wording import dollars

Name = Annotated[str, Argument(metavar="NAME", help="The tenant.")]
Day = Annotated[
    datetime | None, Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="A UTC day, included.")
]


async def set_(
    name: Name,
    budget: Annotated[
        str | None, Option(metavar="USD", help="The most to spend in a window; `none` lifts a limit.")
    ] = None,
    tokens: Annotated[str | None, Option(metavar="N", help="The most tokens in a window.")] = None,
    window: Annotated[Window | None, Option(help="Days and months are UTC.")] = None,
    on_empty: Annotated[
        Literal["wait", "stop"] | None, Option(help="What work does when the budget is empty.")
    ] = None,
    weight: Annotated[
        float | None, Option(min=0.001, max=1_000_000, help="Its share when the fleet is busy.")
    ] = None,
    max_concurrency: Annotated[str | None, Option(metavar="N", help="Runs in flight at once.")] = None,
    max_queued: Annotated[str | None, Option(metavar="N", help="Jobs queued at once.")] = None,
    agents: Annotated[str | None, Option(metavar="GLOBS", help="What it may run, with commas.")] = None,
    anonymize: Annotated[bool | None, Option(help="Mask personal data in all its work.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Set up a tenant or change it. This overrides config.yaml, and what is not given stays as it is."""
    if weight is not None and not weight > 0:
        raise Refused(f"--weight is {weight}. Give a number above 0.")
    settings = {
        "budget_nanos": budget if budget in (None, tenants.NO_LIMIT) else _nanos("--budget", budget or ""),
        "tokens": _count("--tokens", tokens, 0),
        "window": window,
        "on_empty": on_empty,
        "weight": weight,
        "max_concurrency": _count("--max-concurrency", max_concurrency, 1),
        "max_queued": _count("--max-queued", max_queued, 0),
        "agents": agents if agents in (None, tenants.NO_LIMIT) else _globs(agents or ""),
        "anonymize": anonymize,
    }
    async with connected(stores=True) as caller:
        _show(await tenants.set_tenant(caller, name, settings), as_json)


async def show(name: Name, as_json: JsonOption = False) -> None:
    """Show a tenant's settings, and its spend in the current window."""
    async with connected() as caller:
        _show(await tenants.show_tenant(caller, name), as_json)


async def list_(as_json: JsonOption = False) -> None:
    """List the tenants that are set up or have submitted work."""
    async with connected() as caller:
        rows = await tenants.list_tenants(caller)
    if as_json:
        print_json(rows)
    else:
        print_rows(("name", "budget", "window", "spent", "held", "weight", "queued", "running"), rows)


def _needs_no_arguments(context: Context, batch: str | None) -> str | None:
    """NAME and USD are required only without --batch."""
    if batch:
        context.default_map = {"name": "", "amount": ""}
    return batch


async def credit(
    name: Name,
    amount: Annotated[str, Argument(metavar="USD", help="How much of its spend to write off.")],
    batch: Annotated[
        str | None,
        Option(
            help="Write off all of this batch's unconfirmed spend. Leave out USD, and NAME if you like.",
            callback=_needs_no_arguments,
            is_eager=True,
        ),
    ] = None,
) -> None:
    """Write spend off, the unconfirmed first. `fleet usage` still shows what was used."""
    if batch and amount:
        raise Refused("--batch writes off all of a batch's unconfirmed spend, so give no amount with it.")
    if batch:
        async with connected() as caller:
            written_off = await tenants.credit_batch(caller, batch, name or None)
        say(f"Wrote off {dollars(written_off)} of unconfirmed spend for batch {batch}.")
        return
    nanos = _nanos("The credit", amount)
    async with connected() as caller:
        written_off = await tenants.credit(caller, name, nanos)
    rest = " That was all that it had spent; to give it more, raise --budget."
    say(
        f"Wrote off {dollars(written_off)} for tenant {name}.{rest if written_off < to_dollars(nanos) else ''}"
    )


async def key(
    name: Name,
    revoke: Annotated[
        str | None, Option(metavar="KEY", help="Revoke this key, or the one with this id.")
    ] = None,
    listed: Annotated[bool, Option("--list", help="List its keys' ids.")] = False,
) -> None:
    """Print a new API key for `fleet serve`, or revoke one."""
    async with connected(stores=True) as caller:
        if listed:
            print(*await keys.tenant_key_ids(caller, name), sep="\n")
        elif revoke is None:
            made, key_id = await keys.create_tenant_key(caller, name)
            say(f"Key {key_id} of tenant {name}. Only its hash is kept, so copy it now.")
            print(made)
        else:
            await keys.revoke_tenant_key(caller, name, revoke)
            say("The key is revoked.")


tenant = {"set": set_, "show": show, "list": list_, "credit": credit, "key": key}


async def usage(
    tenant: Annotated[str | None, Option(help="Only this tenant's.")] = None,
    since: Day = None,
    until: Day = None,
    by: Annotated[
        str | None, Option(metavar="COLUMNS", help=f"Sum by these, with commas: {', '.join(SPEND_GROUPS)}.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    rows: Sequence[Mapping[str, object]]
    async with connected() as caller:
        if by is None:
            rows = await spend.usage(caller, since, until, tenant)
        else:
            rows = await spend.usage_by(caller, by, since, until, tenant)
    columns = list(
        rows[0] if rows else Spend.__annotations__ if by is None else (*by.split(","), *SPEND_SUMS)
    )
    if as_json:
        print_json(rows)
    elif as_csv:
        write_csv(columns, (list(row.values()) for row in rows), sys.stdout)
    else:
        print_rows(columns, rows)


def _show(row: TenantRow, as_json: bool) -> None:
    if as_json:
        print_json(row)
    else:
        settings = list(row.items())[1:]
        print_table(["tenant", row["name"]], ([field, shown(field, setting)] for field, setting in settings))


def _globs(text: str) -> list[str]:
    return [glob.strip() for glob in text.split(",") if glob.strip()]


def _nanos(option: str, text: str) -> int:
    try:
        return read_dollars(text)
    except ValueError:
        wanted = f"dollars from 0 to {MAX_DOLLARS:,}, such as 12.50"
        raise Refused(f"{option} is {text!r}. Give {wanted}.") from None


def _count(option: str, text: str | None, least: int) -> int | str | None:
    if text is None or text == "none":
        return text
    digits = text.replace("_", "")
    if not (digits.isascii() and digits.isdecimal() and least <= int(digits[:20]) < 10**15):
        raise Refused(f"{option} is {text!r}. Give a whole number from {least}, or `none`.")
    return int(digits)

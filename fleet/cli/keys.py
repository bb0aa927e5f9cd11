"""`fleet key` and `fleet trail`."""

from typing import Annotated

from typer import Argument, Option

from fleet.cli.connection import connected
from fleet.cli.options import JsonOption
from fleet.cli.output import print_json, print_rows, say
from fleet.errors import Refused
from fleet.service.admin import keys
from fleet.service.trail import read_trail
from fleet.views.keys import RIGHTS, KeyRow, Role, TrailEntry


async def key(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Whose it is. What it does is recorded under this.")
    ] = None,
    role: Annotated[Role | None, Option(help="Every role reads, and a viewer does nothing else.")] = None,
    tenant: Annotated[str | None, Option(help="The one tenant that it covers; else the whole fleet.")] = None,
    revoke: Annotated[
        str | None, Option(metavar="KEY", help="Revoke this key, or the one with this id.")
    ] = None,
    listed: Annotated[bool, Option("--list", help="List the keys, or those of NAME.")] = False,
    as_json: JsonOption = False,
) -> None:
    if listed + (revoke is not None) + (role is not None or tenant is not None) > 1:
        raise Refused("Make a key with --role, or give --list, or give --revoke, but only one of them.")
    async with connected(stores=not listed) as caller:
        if listed:
            rows = await keys.list_keys(caller, name)
            return print_json(rows) if as_json else print_rows(list(KeyRow.__annotations__), rows)
        if revoke is not None:
            await keys.revoke_key(caller, name, revoke)
            return say("The key is revoked.")
        if name is None or role is None:
            raise Refused(f"Give the key a name and a role: fleet key NAME --role {'|'.join(RIGHTS)}")
        made, key_id = await keys.create_key(caller, name, role, tenant)
    covers = f"tenant {tenant}" if tenant else "the whole fleet"
    say(f"Key {key_id} of {name}, {role} for {covers}. Only its hash is kept, so copy it now.")
    return print_json({"id": key_id, "key": made}) if as_json else print(made)


async def trail(
    subject: Annotated[
        str | None, Argument(metavar="[NAME]", help="Only what named this run, batch, tenant or key.")
    ] = None,
    limit: Annotated[int, Option(min=1, help="The most to list.")] = 50,
    as_json: JsonOption = False,
) -> None:
    async with connected() as caller:
        rows = await read_trail(caller, limit, subject)
    return print_json(rows) if as_json else print_rows(list(TrailEntry.__annotations__), rows)

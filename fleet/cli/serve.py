"""`fleet serve` and `fleet console`."""

import os
import secrets
from typing import Annotated

from typer import Option

from fleet.api.app import create_app
from fleet.api.server import address_of, is_loopback, listen, serve_until_stopped
from fleet.api.site import Site
from fleet.cli.connection import connected
from fleet.cli.output import say
from fleet.console.app import with_console
from fleet.service.health.overview import has_workers
from fleet.service.progress import NO_WORKER
from fleet.telemetry import logs

_MAX_BATCH_MIB = 64


async def serve(
    port: Annotated[int, Option(min=0, max=65535, help="With 0, any free port.")] = 8080,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 is every one.")] = "127.0.0.1",
    max_batch_mib: Annotated[
        int, Option(min=1, help="The largest body that a batch may have.")
    ] = _MAX_BATCH_MIB,
) -> None:
    await _serve(host, port, max_batch_mib, with_link=False)


async def console(
    port: Annotated[int, Option(min=0, max=65535, help="By default, any free port.")] = 0,
) -> None:
    await _serve("127.0.0.1", port, _MAX_BATCH_MIB, with_link=True)


async def _serve(host: str, port: int, max_batch_mib: int, *, with_link: bool) -> None:
    logs.configure(os.environ)
    with listen(host, port) as listener:
        async with connected(stores=True) as caller:
            logs.withhold((await caller.project()).secrets)
            token = os.environ.get("FLEET_METRICS_TOKEN") or None
            site = Site(caller.fleet, max_batch_mib << 20, token, is_loopback(listener))
            app = with_console(create_app(site))
            if with_link:
                site.sign_in_links[link := secrets.token_urlsafe(32)] = caller
                say("Open this link, which signs you in once as the operator. Stop the console with Ctrl-C.")
                print(f"{address_of(listener)}/sign-in/{link}", flush=True)
            else:
                say(
                    f"Serving at {address_of(listener)}, with the console at / and the API's reference at /docs."
                )
            if not (site.on_loopback or token):
                say(
                    "/metrics names tenants, so beyond loopback it is closed until FLEET_METRICS_TOKEN is set."
                )
            if not await has_workers(caller):
                say(NO_WORKER)
            await serve_until_stopped(app, listener)

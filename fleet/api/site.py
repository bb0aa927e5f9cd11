"""What every request shares, and who is asking."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fleet.errors import FleetError
from fleet.service.admin.keys import caller_with_key
from fleet.service.caller import Caller, Fleet
from fleet.telemetry import logs
from fleet.telemetry.requests import Requests

_log = logs.get_logger()


@dataclass(frozen=True)
class Site:
    fleet: Fleet
    max_batch_bytes: int
    metrics_token: str | None = field(repr=False)
    on_loopback: bool
    stopping: asyncio.Event = field(default_factory=asyncio.Event)  # whatever only waits must then end
    requests: Requests = field(default_factory=Requests)
    sign_in_links: dict[str, Caller] = field(default_factory=dict, repr=False)  # each works once

    def message_of(self, error: FleetError) -> str:
        """A caller is told no secret, address or path."""
        project = self.fleet.project()
        message = project.secrets.text(str(error))
        if error.for_tenants:
            _log.warning("api.cannot_serve", reason=message)
            return error.for_tenants
        return message.replace(str(project.root), "the project") if project.root.name else message


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


CurrentSite = Annotated[Site, Depends(_site)]
Bearer = Annotated[
    HTTPAuthorizationCredentials | None,
    Depends(
        HTTPBearer(
            description="From `fleet key NAME --role ROLE`, or `fleet tenant key NAME`.", auto_error=False
        )
    ),
]


def unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


async def _caller(request: Request, site: CurrentSite, bearer: Bearer) -> Caller:
    if bearer is None:
        raise unauthorized("Send a key as `Authorization: Bearer KEY`. Get one with: fleet key NAME --role R")
    caller = await caller_with_key(site.fleet, bearer.credentials)
    if caller is None:
        raise unauthorized("The key is not known, or was revoked. Get another with: fleet key NAME --role R")
    request.state.tenant = caller.tenant
    return caller


Keyholder = Annotated[Caller, Depends(_caller)]

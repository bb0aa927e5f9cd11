"""What every request shares, and who is asking."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fleet.client.direct import Direct
from fleet.errors import FleetError
from fleet.project.project import Project
from fleet.store import tenants
from fleet.store.connection import Store
from fleet.store.definitions import Definitions
from fleet.store.live import Channels
from fleet.telemetry import logs

_log = logs.get_logger()


@dataclass
class Service:
    store: Store
    project: Project
    max_batch_bytes: int
    metrics_token: str | None = field(repr=False)
    on_loopback: bool

    def __post_init__(self) -> None:
        self.stopping = asyncio.Event()  # whatever only waits must end once this is set
        self._definitions, self._channels = Definitions(self.store), Channels(self.store)

    def acting_for(self, tenant: str, by: str) -> Direct:
        return Direct(self.store, self._definitions, self._channels, by, tenant, self._project)

    def message_of(self, error: FleetError) -> str:
        """Messages are written for the operator. A caller is told no secret, address or path."""
        message = self.project.secrets.text(str(error))
        if self.store.address.shown in message:
            _log.warning("api.redis_failed", reason=message)
            return "Redis cannot serve this now. Try again; the server's log has the cause."
        return message.replace(str(self.project.root), "the project") if self.project.root.name else message

    async def aclose(self) -> None:
        await self._channels.aclose()

    async def _project(self) -> Project:
        return self.project


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Serving = Annotated[Service, Depends(_service)]
Bearer = Annotated[
    HTTPAuthorizationCredentials | None,
    Depends(HTTPBearer(description="From `fleet tenant key NAME`.", auto_error=False)),
]


def unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


async def _caller(service: Serving, bearer: Bearer) -> Direct:
    if bearer is None:
        raise unauthorized("Send a key as `Authorization: Bearer KEY`. Get one with: fleet tenant key NAME")
    tenant = await tenants.tenant_of_key(service.store, bearer.credentials)
    if tenant is None:
        raise unauthorized("The key is not known, or was revoked. Get another with: fleet tenant key NAME")
    return service.acting_for(tenant, f"key {tenants.api_key_id(bearer.credentials)}")


Caller = Annotated[Direct, Depends(_caller)]

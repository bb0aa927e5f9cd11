"""The routes for the versions of agents and pipelines."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from fleet.api.bodies import Reply
from fleet.api.site import Keyholder
from fleet.service.admin import versions
from fleet.views.definitions import DefinitionDiff, ShownDefinition, Version

router = APIRouter(prefix="/v1/definitions", tags=["The fleet"])


@router.get("", response_model=list[Version])
async def list_versions(
    caller: Keyholder, name: Annotated[str | None, Query(description="Of an agent or a pipeline.")] = None
) -> Response:
    """Each version with its runs, failures and cost."""
    return Reply(await versions.list_versions(caller, name))


@router.get("/{digest}", response_model=ShownDefinition)
async def get_definition(digest: str, caller: Keyholder) -> Response:
    """What the definition with this hash holds."""
    return Reply(await versions.show_definition(caller, digest))


@router.get("/{digest}/diff/{later}", response_model=DefinitionDiff)
async def diff_definitions(digest: str, later: str, caller: Keyholder) -> Response:
    """What changed from one definition to another."""
    return Reply(await versions.diff_definitions(caller, digest, later))

"""The list of batches, one batch, and its results as a file."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from fastapi import APIRouter, Response

from fleet.api.streams import download
from fleet.console.now import causes_if_quick
from fleet.console.visits import Visiting
from fleet.files.writing import WriteOptions
from fleet.service.exporting import write_batch
from fleet.service.finding.listing import list_batches
from fleet.service.progress import batch_progress
from fleet.service.trail import read_trail

router = APIRouter(prefix="/batches")


@router.get("")
async def batches(visit: Visiting, cursor: str | None = None) -> Response:
    return visit.page(
        "batches", page=await list_batches(visit.caller, limit=30, cursor=cursor), cursor=cursor
    )


@router.get("/{name}")
async def batch(name: str, visit: Visiting) -> Response:
    progress = await batch_progress(visit.caller, name)
    return visit.page(
        "batch",
        batch=progress.status,
        outcomes=sorted((item for item in progress.outcomes.items() if item[1]), key=lambda item: -item[1]),
        causes=await causes_if_quick(visit.caller, {"batch": name}) if progress.status["failed"] else [],
        trail=await read_trail(visit.caller, 10, name, among_latest=2000),
    )


@router.get("/{name}/results")
async def results(name: str, visit: Visiting, format: Literal["csv", "xlsx", "jsonl"] = "csv") -> Response:
    """A table's columns are known only once every row has been read, so the file is whole before it is sent."""
    with TemporaryDirectory() as folder:
        file = Path(folder, f"results.{format}")
        await write_batch(visit.caller, name, file, WriteOptions())
        return download(file.open("rb"), f"{name.replace('/', '-')}.{format}")

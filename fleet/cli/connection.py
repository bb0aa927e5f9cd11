"""A command's way to the fleet, as its operator."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.cli.output import say
from fleet.errors import Refused
from fleet.service.caller import Caller, connect, load_project, local_user
from fleet.service.health.overview import has_workers
from fleet.service.progress import NO_WORKER
from fleet.settings import Settings

if TYPE_CHECKING:
    from fleet.project.project import Project


@asynccontextmanager
async def connected(*, stores: bool = False, name: str | None = None) -> AsyncIterator[Caller]:
    """A command that `stores` nothing new leaves no .fleet folder behind."""
    fleet = await connect(checked_settings(), say, stores=stores)
    fleet.load = load
    async with fleet.closing:
        yield Caller(fleet, name or local_user(), door="command")


def load(folder: Path) -> "Project":
    with redirect_stdout(sys.stderr):  # a tool's module may print as it is imported
        project = load_project(folder)
    for warning in project.warnings:
        say(str(warning))
    return project


def checked_settings() -> Settings:
    settings = Settings.from_environment()
    if not settings.project.is_dir():
        raise Refused(
            f"There is no folder {settings.project}. Point --project or FLEET_PROJECT at the project."
        )
    return settings


async def say_if_no_worker(caller: Caller) -> None:
    if not await has_workers(caller):
        say(f"{NO_WORKER}, or repeat the `fleet run` or `fleet.map`." if caller.starts_worker else NO_WORKER)

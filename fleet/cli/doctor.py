"""`fleet doctor`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from textwrap import indent
from typing import TYPE_CHECKING

from fleet.cli.options import JsonOption, ProjectOption
from fleet.cli.output import SOME_FAILED, SUCCEEDED, counted, harmless, print_json, say
from fleet.errors import FleetError

if TYPE_CHECKING:
    from fleet.cli.connection import Connection
    from fleet.client.diagnosis import Finding
    from fleet.store.connection import Store


def doctor(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Check Redis's settings, the workers, keys, prices, the sandbox and integrations."""
    import asyncio

    from fleet.cli.connection import settings_for, with_fleet
    from fleet.client.diagnosis import Finding, diagnose
    from fleet.project.loading import check_project

    settings = settings_for(project)
    with redirect_stdout(sys.stderr):
        loaded, problems = check_project(settings.project)
    if errors := sum(problem.severity == "error" for problem in problems):
        findings = [Finding("project", "failure", f"It has {counted(errors, 'error')}.", "See: fleet check")]
    else:
        findings = [Finding("project", "ok", f"It loads, with {counted(len(loaded.targets()), 'target')}.")]

    async def examine(store: "Store | None") -> int:
        return _report([*findings, *await diagnose(settings, store, loaded)], as_json)

    async def work(fleet: "Connection") -> int:
        return await examine(fleet.store)

    try:
        with_fleet(project, work)
    except FleetError as error:  # which is one more finding, and no reason to skip the others
        cause, _, remedy = str(error).rpartition(". ")
        findings.append(
            Finding("redis", "failure", f"{cause}." if cause else remedy, remedy if cause else None)
        )
        sys.exit(asyncio.run(examine(None)))


def _report(findings: list["Finding"], as_json: bool) -> int:
    failures, warnings = (sum(f.status == status for f in findings) for status in ("failure", "warning"))
    if as_json:
        print_json({"ok": not failures, "checks": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            print(harmless(f"{finding.status:<9}{finding.check:<13}{finding.message}"))
            if finding.remedy:
                print(indent(harmless(finding.remedy), " " * 22))
        sys.stdout.flush()
        say(f"{counted(failures, 'failure')}, {counted(warnings, 'warning')}.")
    return SOME_FAILED if failures else SUCCEEDED

"""`fleet doctor`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from textwrap import indent

from fleet.cli.connection import checked_settings, connected
from fleet.cli.options import JsonOption
from fleet.cli.output import SOME_FAILED, SUCCEEDED, harmless, print_json, say
from fleet.errors import FleetError
from fleet.project.loading import check_project
from fleet.service.health.doctor import diagnose
from fleet.views.overview import Finding
from fleet.views.wording import counted


async def doctor(as_json: JsonOption = False) -> int:
    settings = checked_settings()
    with redirect_stdout(sys.stderr):
        project, problems = check_project(settings.project)
    if errors := sum(problem.severity == "error" for problem in problems):
        findings = [Finding("project", "failure", f"It has {counted(errors, 'error')}.", "See: fleet check")]
    else:
        findings = [Finding("project", "ok", f"It loads, with {counted(len(project.targets()), 'target')}.")]
    try:
        async with connected() as caller:
            findings += await diagnose(settings, caller, project)
    except FleetError as error:  # which is one more finding, and no reason to skip the others
        findings.append(Finding("redis", "failure", error.problem, error.remedy))
        findings += await diagnose(settings, None, project)
    return _report(findings, as_json)


def _report(findings: list[Finding], as_json: bool) -> int:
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

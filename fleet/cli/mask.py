"""`fleet mask`."""

import json
from typing import Annotated

from typer import Option

from fleet.cli.connection import checked_settings, load
from fleet.cli.job_files import JobFile
from fleet.cli.options import DetectorsOption, given, listed
from fleet.cli.output import SOME_FAILED, SUCCEEDED, say
from fleet.core.suggestions import no_such
from fleet.errors import NotFound
from fleet.privacy.detections import PrivacyBlocked
from fleet.service.submitting.mask_preview import masked_input
from fleet.service.submitting.options import row_defaults
from fleet.views.wording import counted


async def mask(
    file: JobFile,
    agent: Annotated[str | None, Option(help="Apply this agent's prompt and privacy mode.")] = None,
    detectors: DetectorsOption = None,
) -> int:
    project, faults = load(checked_settings().project), 0
    defaults = row_defaults(given(agent=agent, detectors=listed(detectors)))
    if agent and defaults.target not in project.targets():
        known = [target.name for target in project.targets() if target.kind == "agent"]
        raise NotFound(no_such("agent", agent, known, "Leave --agent out to mask the rows as they are."))
    if project.privacy.mode == "warn":
        say("privacy.mode is warn in config.yaml, which hides nothing.")
    chosen = project.detectors.plus(defaults.detectors)
    await chosen.load()
    for row in file.rows(defaults):
        shown, fault = None, row.fault
        try:
            shown = await masked_input(project, row.job, file.template) if row.job else None
        except PrivacyBlocked as blocked:
            fault = str(blocked)
        faults += fault is not None
        error = {"error": f"Line {row.line}: {fault}"} if fault else {}
        print(json.dumps({"id": row.id, "input": shown} | error, ensure_ascii=False))
    if faults:
        say(f"{counted(faults, 'row')} would not reach a model. Each has an error in place of its input.")
    return SOME_FAILED if faults else SUCCEEDED

"""From a folder to a `Project`, in one pass that needs no Redis, API key or MCP server.

Files are read in the order in which they depend on each other, each against a catalog of those before it.
"""

import os
import tempfile
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from fleet.core.plans import Agent, Target, TargetKind
from fleet.core.policy import FleetPolicy, RateLimit
from fleet.errors import Refused
from fleet.privacy.detector import Detectors, PrivacySettings
from fleet.privacy.secrets import SecretFilter
from fleet.project import crosschecks
from fleet.project.agents import read_agent, read_sequence
from fleet.project.catalog import Catalog, Draft
from fleet.project.changes import FileStamps
from fleet.project.config import read_config
from fleet.project.contracts import read_contract
from fleet.project.declarations import Declaration
from fleet.project.documents import Documents, documents_of
from fleet.project.folder import Folder
from fleet.project.importing import ProjectCode
from fleet.project.mock import read_mock
from fleet.project.nodes import Node, open_file
from fleet.project.pipelines import read_pack, read_pipeline
from fleet.project.plugins import read_plugins
from fleet.project.problems import Problem, ProblemLog
from fleet.project.project import Project
from fleet.project.prompt import titled
from fleet.project.python_tools import read_python_tools
from fleet.project.skills import read_skills
from fleet.project.syntax import read_text
from fleet.project.tool_files import read_tool_file, require_variables
from fleet.project.toolbox import Toolbox
from fleet.project.webhooks import read_integration, read_trigger
from fleet.providers.directory import Providers
from fleet.providers.mock import MockScript
from fleet.providers.prices import Prices
from fleet.toolkit.registry import Registry
from fleet.toolkit.workspace import Workspaces

T = TypeVar("T")

_PLAN_READERS: dict[TargetKind, Callable[[str, Node, Catalog], Draft]] = {
    "agent": read_agent,
    "sequence": read_sequence,
    "pipeline": read_pipeline,  # last, since a stage builds on its agent or sequence
}
_EXPANDED = ("agent", "integration", "trigger")
_STRICT = ("contract", "pipeline", "sequence")  # where an ignored key could be a dropped check
_NAMED = ("agent", "contract", "pipeline", "sequence", "tool")


def check_project(folder: Path) -> tuple[Project, list[Problem]]:
    """The project, as far as it can be read, and every problem with it."""
    project = _read_project(Folder.existing(folder))
    crosschecks.advise(project)
    return project, project.catalog.folder.report.problems


def load_project(folder: Path) -> Project:
    """Raises Refused, listing every error."""
    project = _read_project(Folder.existing(folder))
    if errors := [p for p in project.catalog.folder.report.problems if p.severity == "error"]:
        project.code.close()
        count = "an error" if len(errors) == 1 else f"{len(errors)} errors"
        raise Refused("\n".join([f"The project in {project.root} has {count}.", *map(str, errors)]))
    return project


def empty_project() -> Project:
    """Every default and no files, for work that has no project folder."""
    with tempfile.TemporaryDirectory() as nowhere:
        project = _read_project(Folder.existing(Path(nowhere)))
    project.code.close()
    return project


def with_declared(project: Project, declared: Declaration) -> Project:
    """The project as it would be with this in it, in place of whatever has the same names. Raises Refused.

    The two share their connections, so only the first is to be closed.
    """
    base, report = project.catalog, ProblemLog(project.root)
    documents, toolbox = documents_of([declared], report), copy(base.toolbox)
    toolbox.registry, toolbox.unusable = project.tools.overlaid(documents.tools), dict(toolbox.unusable)
    extensions = replace(
        base.extensions,
        rules=base.extensions.rules | documents.rules,
        validators=base.extensions.validators | documents.validators,
    )
    catalog = replace(
        base,
        toolbox=toolbox,
        names={kind: list({*names, *documents.names(kind)}) for kind, names in base.names.items()},
        declared=documents,
        extensions=extensions,
        contracts=dict(base.contracts),
        contract_files=dict(base.contract_files),
        drafts=dict(base.drafts),
    )
    for tool in documents.tools.values():
        require_variables(tool.spec, catalog)
    _read_plans(catalog, _read_declared)
    if errors := [problem for problem in report.problems if problem.severity == "error"]:
        raise Refused("\n".join(map(str, errors)))
    _admit_endpoints(project.providers, catalog)
    return replace(
        project,
        catalog=catalog,
        tools=toolbox.registry,
        extensions=extensions,
        secrets=SecretFilter([*project.providers.secret_values(), *catalog.secrets.values]),
        policy=_with_tool_limits(project.policy, toolbox),
    )


def _read_project(folder: Folder) -> Project:
    stamps = FileStamps(folder.root)
    code = ProjectCode(folder.root, folder.config_dir / "tools")
    config = read_config(_single(folder, "config", expands=True), folder.root)
    config.file.close()
    toolbox = Toolbox(Registry.with_builtins(config.sandbox))
    names = {kind: list(folder.files(f"{kind}s", kind)) for kind in _PLAN_READERS}
    catalog = Catalog(folder, config, toolbox, names, Documents(folder.report))

    catalog.secrets.add_from(config.file["web"])
    read_python_tools(code, catalog)
    for kind in _PLAN_READERS:
        names[kind] += catalog.declared.names(kind)
    _read_all(catalog, "tool", read_tool_file)
    read_plugins(catalog)
    catalog.skills = read_skills(folder.config_dir / "skills", folder)
    if os.path.lexists(invariants := folder.config_dir / "invariants.md"):
        catalog.invariants = titled("Project invariants", read_text(invariants, folder.report) or "")
    catalog.packs = _read_all(catalog, "", read_pack, subfolder="context-packs")
    _read_plans(catalog, _read_all)
    mock = _read_mock(catalog)
    integrations = _read_all(catalog, "integration", read_integration)
    triggers = _read_all(catalog, "trigger", read_trigger)
    stamps.include(
        [*code.files, *(str(file) for name in ("config", "mock") if (file := folder.single(name)))]
    )

    on_demand = (skill for draft in catalog.drafts.values() for skill in draft.skills_on_demand)
    stamps.include([str(path) for skill in on_demand for path in skill.paths])

    providers, detectors = Providers(config.providers, mock), _detectors(catalog)
    _admit_endpoints(providers, catalog)
    return Project(
        root=folder.root,
        config_dir=folder.config_dir,
        providers=providers,
        prices=Prices(config.prices, providers={name: providers.settings(name) for name in config.providers}),
        tools=toolbox.registry,
        extensions=catalog.extensions,
        privacy=config.privacy,
        detectors=detectors,
        secrets=SecretFilter([*providers.secret_values(), *catalog.secrets.values]),
        workspaces=Workspaces(config.workspaces),
        web=config.web,
        policy=_with_tool_limits(config.policy, toolbox),
        integrations=integrations,
        triggers=triggers,
        catalog=catalog,
        code=code,
        stamps=stamps,
        warnings=[problem for problem in folder.report.problems if problem.severity == "warning"],
    )


def _read_plans(catalog: Catalog, read_each: Callable[[Catalog, str, Any], dict[str, Any]]) -> None:
    """Contracts, and the plans that use them."""
    catalog.contracts |= read_each(catalog, "contract", read_contract)
    for kind, read in _PLAN_READERS.items():
        drafts = read_each(catalog, kind, read)
        catalog.drafts |= {Target(kind, name): draft for name, draft in drafts.items()}
    crosschecks.find_cycles(catalog)
    crosschecks.find_unsatisfiable_contracts(catalog)


def _admit_endpoints(providers: Providers, catalog: Catalog) -> None:
    for target, draft in catalog.drafts.items():
        if isinstance(draft.plan, Agent):
            providers.admit(draft.plan.endpoint, catalog.declared.api_keys.get(target.name))


def _read_mock(catalog: Catalog) -> MockScript:
    file = _single(catalog.folder, "mock")
    mock = read_mock(file, catalog)
    file.close()
    return mock


def _single(folder: Folder, name: str, *, expands: bool = False) -> Node:
    path = folder.single(name)
    if path is None:
        return Node.absent(folder.config_dir / f"{name}.yaml", folder.report)
    return open_file(path, folder.report, environment=os.environ if expands else None)


def _read_all(
    catalog: Catalog, kind: str, read: Callable[[str, Node, Catalog], T], *, subfolder: str = ""
) -> dict[str, T]:
    folder, found = catalog.folder, {}
    for name, path in folder.files(subfolder or f"{kind}s", kind).items():
        environment = os.environ if kind in _EXPANDED else None
        file = open_file(path, folder.report, environment=environment, strict=kind in _STRICT)
        file.allow("description", "version")
        declared = file.need("name") if kind in _NAMED else file["name"]
        if kind != "tool" and declared.written not in ("", name):
            declared.tell(
                "note", f'This goes by its file\'s name, "{name}", and not by "{declared.written}".'
            )
        file["description"].text()
        found[name] = read(name, file, catalog)
        file.close()
    for name in found.keys() & set(catalog.declared.names(kind)):
        catalog.declared.open(kind, name).error(f'The {kind} "{name}" has a file too. Keep one.')
    return found | _read_declared(catalog, kind, read)


def _read_declared(catalog: Catalog, kind: str, read: Callable[[str, Node, Catalog], T]) -> dict[str, T]:
    found = {}
    for name in catalog.declared.names(kind):
        node = catalog.declared.open(kind, name)
        node["description"].text()
        found[name] = read(name, node, catalog)
        node.close()
    return found


def _detectors(catalog: Catalog) -> Detectors:
    try:
        return Detectors(catalog.config.privacy, catalog.extensions.detectors)
    except Refused as error:
        catalog.config.file["privacy"]["detectors"].error(str(error))
        return Detectors(PrivacySettings())


def _with_tool_limits(policy: FleetPolicy, toolbox: Toolbox) -> FleetPolicy:
    limits = {
        f"tool:{spec.name}": RateLimit(spec.rpm, None, spec.max_concurrency)
        for spec in toolbox.specs(["*"])
        if spec.rpm or spec.max_concurrency
    }
    return replace(policy, rate_limits=policy.rate_limits | limits)

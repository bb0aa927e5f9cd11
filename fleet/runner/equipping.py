"""Adds the tools, functions and provider in an AgentRunner's options to its project."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from fleet.core.plans import Route
from fleet.errors import Refused
from fleet.privacy.allowed import Allow, unknown_kind
from fleet.privacy.detector import Detectors
from fleet.privacy.secrets import SecretFilter
from fleet.project.loading import empty_project
from fleet.project.overrides import completed
from fleet.project.project import Project
from fleet.runner.model_call import MODEL_CALL, FunctionProviders
from fleet.toolkit.extensions import Extensions, Function, HookPoint, hook, mark_of, name_of
from fleet.toolkit.function import FunctionTool
from fleet.toolkit.protocol import Tool
from fleet.toolkit.workspace import Workspaces


def folderless_project() -> Project:
    here = Path.cwd()
    workspaces = Workspaces(here / ".fleet" / "workspaces")
    return replace(empty_project(), root=here, config_dir=here, workspaces=workspaces)


def equipped(project: Project, options: Mapping[str, Any]) -> Project:
    """The project, with the functions and the provider that the options bring."""
    for tool in options.get("tools", ()):
        if not isinstance(tool, str):
            project.tools.add(as_tool(tool))
    _extend(project.extensions, options)
    project = replace(project, web=replace(project.web, **options.get("web", {})))
    if "privacy" in options:
        project = _allowing(project, options["privacy"]["allow"])
    if "model_call" in options:
        project = replace(project, providers=FunctionProviders(options["model_call"]))
    elif options.keys() & {"api_key", "base_url"} and (name := provider_name(options)):
        project = with_own_key(project, name, options)
    return project


def with_own_key(project: Project, provider: str, options: Mapping[str, Any]) -> Project:
    secrets = [*project.providers.secret_values(), *project.catalog.secrets.values]
    project.providers.override(provider, options.get("api_key"), options.get("base_url"))
    return replace(project, secrets=SecretFilter([*secrets, *project.providers.secret_values()]))


def provider_name(options: Mapping[str, Any]) -> str:
    if "model_call" in options:
        return MODEL_CALL
    if "base_url" in options:
        return str(options.get("provider", "local"))
    implied = completed(Route("", options.get("model", ""))).provider if "api_key" in options else ""
    return str(options.get("provider", implied))


def as_tool(given: Any) -> Tool:
    tool: Tool = FunctionTool(given) if callable(given) and not hasattr(given, "spec") else given
    return tool


def by_name(given: Sequence[Function | str]) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    for function in (each for each in given if not isinstance(each, str)):
        if functions.setdefault(name_of(function), function) is not function:
            raise Refused(f"Two functions are named {name_of(function)}. Give each a name of its own.")
    return functions


def _allowing(project: Project, lists: Mapping[str, Sequence[str]]) -> Project:
    allow = Allow(**{name: tuple(items) for name, items in lists.items()})
    for kind in allow.kinds:
        if problem := unknown_kind(kind, project.privacy.detectors):
            raise Refused(problem)
    privacy = replace(project.privacy, allow=allow)
    return replace(project, privacy=privacy, detectors=Detectors(privacy, project.extensions.detectors))


def _extend(extensions: Extensions, options: Mapping[str, Any]) -> None:
    extensions.rules |= by_name([*options.get("rules", ()), *options.get("extra_rules", ())])
    extensions.validators |= by_name(options.get("validators", ()))
    hooks = options.get("hooks", ())
    if isinstance(hooks, Mapping):
        for point, functions in hooks.items():
            hook(point)  # refuses an unknown one
            extensions.hooks.setdefault(point, []).extend([functions] if callable(functions) else functions)
        return
    for function in hooks:
        if mark_of(function) not in get_args(HookPoint):
            raise Refused(f'{name_of(function)} is not a hook. Mark it, as with @fleet.hook("before_tool").')
        extensions.add(function)

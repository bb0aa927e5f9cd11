"""tools/NAME.tool.yaml, into the registry."""

import os
from collections.abc import Sequence

from fleet.core.plans import OnUnknown, ToolKind, ToolSpec
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.project import variables
from fleet.project.addresses import http_method
from fleet.project.catalog import Catalog
from fleet.project.expressions import read_path, under
from fleet.project.nodes import Node
from fleet.toolkit.names import canonical
from fleet.toolkit.sources import BuiltinSource, HttpSource, SandboxMode, ShellSource, ToolSource

SPAWNING_TOOLS = ("studio_run", "studio_run-run_pipeline")

_TYPES = ("string", "number", "integer", "boolean", "array", "object")


def read_tool_file(name: str, file: Node, catalog: Catalog) -> None:
    snippet, constraints = file["prompt_snippet"].text(""), file["constraints"]
    constraints.allow("requires_binaries", "optional_binaries", "requires_initialized_repo")
    settings = {key: _setting(node) for key, node in file["config"].entries().items()}
    groups = (name, file["name"].text(name))
    for command in file.need("commands").items():
        tool, execute = canonical(command.need("name").text("")), command.need("execute")
        source = _source(execute, constraints, catalog)
        if name == "studio-run":  # Studio's own version calls Studio's API
            tool, source = tool if tool in SPAWNING_TOOLS else SPAWNING_TOOLS[0], BuiltinSource()
        parameters = command["parameters"].entries()
        spec = _spec(tool, command, source, snippet)
        defaults = {key: node["default"].json() for key, node in parameters.items() if node["default"]}
        if settings and not isinstance(source, BuiltinSource):
            hidden = {"config": settings, **settings}
            defaults |= {key: setting for key, setting in hidden.items() if key not in parameters}
        from_context = {
            key: read_path(node["from_context"], under("input", "tenant", "run_id"))
            for key, node in parameters.items()
            if node["from_context"]
        }
        registry = catalog.toolbox.registry
        try:
            if tool and source:
                registry.declare(spec, source, group=name, defaults=defaults, from_context=from_context)
                if declared := registry.get(tool):
                    registry.add(declared, groups[1])
                    _check_variables(declared.spec, execute, source, catalog)
                continue
        except Refused as error:
            command.error(str(error))
        catalog.toolbox.broken.update((tool, *groups))
    if not file["commands"]:
        catalog.toolbox.broken.update(groups)


def _setting(node: Node) -> Json:
    """An entry of `config` is a value, or describes one as a parameter does."""
    setting = node.json()
    described = isinstance(setting, dict) and ("default" in setting or setting.get("type") in _TYPES)
    return setting.get("default") if described else setting


def _source(execute: Node, constraints: Node, catalog: Catalog) -> ToolSource | None:
    match execute.need("type").choice(("builtin", "shell", "http"), None):
        case "builtin":
            return BuiltinSource()
        case "shell":
            return ShellSource(
                execute.need("command").text(""),
                execute["parse_output"].choice(("text", "json"), "text"),
                catalog.folder.config_dir,
                execute["network"].flag(False),
                execute["sandbox"].choice(SandboxMode, "auto", if_true="required", if_false="off"),
                constraints["requires_binaries"].texts(),
                constraints["requires_initialized_repo"].flag(False),
            )
        case "http":
            url, headers = execute.need("url").text(""), execute["headers"].text_map()
            return HttpSource(url, http_method(execute["method"], "post"), headers)
    execute.allow("command", "parse_output", "network", "sandbox", "url", "method", "headers")
    return None


def _spec(name: str, command: Node, source: ToolSource | None, snippet: str) -> ToolSpec:
    parameters = command["parameters"].entries()
    schema: dict[str, Json] = {
        "type": "object",
        "properties": {key: _parameter(node) for key, node in parameters.items()},
    }
    if required := [key for key, node in parameters.items() if node["required"].flag(False)]:
        schema["required"] = required

    def arguments(node: Node) -> tuple[str, ...]:
        if isinstance(source, BuiltinSource):  # whose parameters the file need not repeat
            return node.texts()
        return tuple(filter(None, (item.name_among("parameter", parameters) for item in node.items())))

    def dedupe(node: Node) -> tuple[str, ...] | None:
        """None for no check, and no names for all of the arguments."""
        if node.json() is True:
            return ()
        return arguments(node) if node and node.json() is not False else None

    usual_seconds = 30 if isinstance(source, ShellSource) else 60
    seconds = command["execute"]["timeout_ms"].milliseconds(usual_seconds)
    spawns = name in SPAWNING_TOOLS and isinstance(source, BuiltinSource)
    return ToolSpec(
        name,
        command["description"].text(""),
        schema,
        command["kind"].choice(ToolKind, None),
        command["repeatable"].flag(False),
        command["on_unknown"].choice(OnUnknown, None),
        command["approval"].flag(False),
        command["timeout"].seconds(None if spawns else seconds),
        dedupe(command["dedupe"]),
        command["rpm"].whole(None),
        command["max_concurrency"].whole(None),
        arguments(command["sensitive"]),
        command["secrets"].texts(),
        command["restore"].flag(True),
        snippet,
    )


def _parameter(node: Node) -> dict[str, Json]:
    items = node["items"]
    schema = {
        "type": node["type"].choice(_TYPES, "string"),
        "description": node["description"].text(),
        "enum": list(node["enum"].values()) or None,
        "default": node["default"].json(),
    }
    if schema["type"] == "array":  # OpenAI refuses an array without `items`
        schema["items"] = (
            items.json() if items.is_map else {"type": items.choice(_TYPES, "string")} if items else {}
        )
    return {key: setting for key, setting in schema.items() if setting is not None}


def _check_variables(spec: ToolSpec, execute: Node, source: ToolSource, catalog: Catalog) -> None:
    """The executor fills in variables at each call; here they are only checked, and marked as secrets."""
    texts = (source.url, *source.headers.values()) if isinstance(source, HttpSource) else ()
    catalog.secrets.add_from(execute)
    needed = [name for text in texts for name in variables.unset_in(text)]
    if reason := require_variables(spec, catalog, needed):
        execute.tell("note", reason)


def require_variables(spec: ToolSpec, catalog: Catalog, others: Sequence[str] = ()) -> str | None:
    """Mark a tool as unusable if one of its secrets or these others is unset, and say why."""
    catalog.secrets.add_variables(spec.secrets)
    if unset := [name for name in (*spec.secrets, *others) if name not in os.environ]:
        reason = f"Tool {spec.name} needs the environment variable {unset[0]}, which is not set. Export it."
        catalog.toolbox.unusable[spec.name] = reason
        return reason
    return None

"""Every tool that a process can run, by name, and what an agent's allow-list selects among them.

Installed packages, Fleet's own built-ins among them, add tools through the entry points `fleet.tools`.
An entry's name is a group; it refers to a tool, or to a function from the sandbox mode to tools.
Those of `fleet.named_tools` give way to any other tool or group of their name, and `*` does not select them.
The entry points `fleet.executors` supply the code that runs a shell, HTTP or MCP source.
"""

import asyncio
import re
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from types import MappingProxyType
from typing import Any, Protocol

from fleet.core.plans import ToolSpec
from fleet.core.suggestions import did_you_mean
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.toolkit import names
from fleet.toolkit.declared import DeclaredTool, with_options
from fleet.toolkit.protocol import RetryLater, Tool
from fleet.toolkit.sources import BuiltinSource, McpServer, SandboxMode, ShellSource, ToolSource
from fleet.toolkit.threads import in_thread

_WILDCARD = re.compile(r"[*?\[]")
_NONE: Mapping[str, Any] = MappingProxyType({})


class Executor(Protocol):
    """Makes tools of one kind of source, and owns what they share."""

    def tool(self, spec: ToolSpec, source: Any, parameters: Collection[str]) -> Tool:
        """Raise Refused if the source is wrong, as when its templates read other than `parameters`."""

    async def aclose(self) -> None: ...


class ToolServerConnection(Protocol):
    """To one MCP server."""

    async def list_tools(self) -> dict[str, Tool]:
        """By the server's own name for each. Raise RetryLater if the server is down."""

    def release(self, run_id: str) -> None:
        """Close whatever was opened for that run alone."""

    async def aclose(self) -> None: ...


@dataclass(slots=True)
class _KnownServer:
    source: McpServer
    connection: ToolServerConnection | None = None
    tools: dict[str, str] | None = None  # once discovered: from name in full to name in use

    def could_provide(self, pattern: str) -> bool:
        prefix = names.canonical(self.source.label) + "-"
        head, *rest = _WILDCARD.split(pattern, maxsplit=1)
        return head.startswith((prefix, names.stem(prefix))) or (bool(rest) and prefix.startswith(head))

    def belongs_to(self, group: str) -> bool:
        return _group_key(group) in (_group_key(self.source.plugin), _group_key(self.source.label))


class Registry:
    def __init__(self, tools: Iterable[Tool] = (), *, sandbox: SandboxMode = "auto") -> None:
        self._sandbox = sandbox
        self._tools = ChainMap[str, Tool]()  # the last map is shared with every registry laid over this one
        self._groups: dict[str, set[str]] = {}
        # The project's tools and groups hide installed ones of the same name. So a tool file `git` that
        # lists two commands grants those two, and not the built-in group's other four.
        self._builtins: dict[str, Tool] = {}
        self._builtin_groups: dict[str, set[str]] = {}
        self._named_only: set[str] = set()  # among the built-ins
        self._servers: dict[str, _KnownServer] = {}
        self._executors: dict[str, Executor] = {}
        for tool in tools:
            self.add(tool)

    @classmethod
    def with_builtins(cls, sandbox: SandboxMode = "auto") -> "Registry":
        registry = cls(sandbox=sandbox)
        for group in _entry_points("fleet.tools"):
            for tool in _offered("fleet.tools", group, sandbox):
                name = names.checked(tool.spec.name)
                if name in registry._builtins:
                    raise Refused(f"Two installed packages provide the tool {name}. Uninstall one.")
                registry._builtins[name] = tool
                registry._builtin_groups.setdefault(_group_key(group), set()).add(name)
        for group in _entry_points("fleet.named_tools"):
            offered = {tool.spec.name: tool for tool in _offered("fleet.named_tools", group, sandbox)}
            registry._named_only |= offered.keys() - registry._builtins.keys()
            registry._builtins = offered | registry._builtins
            registry._builtin_groups.setdefault(_group_key(group), set(offered))
        return registry

    def overlaid(self, tools: Mapping[str, Tool]) -> "Registry":
        """One in which these tools hide any of the same name. It shares this one's connections."""
        registry = copy(self)
        registry._tools = self._tools.new_child(dict(tools))
        return registry

    def specs(self) -> list[ToolSpec]:
        """Of every tool that has been added or discovered, which leaves out the built-ins."""
        return [tool.spec for tool in self._tools.values()]

    def names(self) -> list[str]:
        return sorted({*self._tools, *self._builtins})

    def add(self, tool: Tool, group: str | None = None) -> None:
        if not isinstance(getattr(tool, "spec", None), ToolSpec):
            raise Refused(f"{tool!r} is not a tool. Decorate the function with @fleet.tool.")
        name = names.checked(tool.spec.name)
        if name != tool.spec.name:
            tool = _renamed(tool, name)
        if self._tools.setdefault(name, tool) is not tool:
            raise Refused(f"Two tools are named {name}. Rename one.")
        if group:
            self._groups.setdefault(_group_key(group), set()).add(name)

    def declare(
        self,
        spec: ToolSpec,
        source: ToolSource,
        *,
        group: str,
        defaults: Mapping[str, Json] = _NONE,
        from_context: Mapping[str, str] = _NONE,
    ) -> None:
        """Add a tool file's command."""
        spec = replace(spec, name=names.checked(spec.name))
        if isinstance(source, BuiltinSource):
            behaviour = self._builtin(spec.name)
            spec = with_options(behaviour.spec, spec)
            taken = spec.parameters.get("properties", {})
            defaults = {name: default for name, default in defaults.items() if name in taken}
            if unknown := sorted(from_context.keys() - taken.keys()):
                raise Refused(f"{spec.name} has no parameter {unknown[0]!r}. It has: {', '.join(taken)}.")
        else:
            if isinstance(source, ShellSource) and (source.sandbox == "auto" or self._sandbox == "required"):
                source = replace(source, sandbox=self._sandbox)
            executor = self._executor("shell" if isinstance(source, ShellSource) else "http")
            parameters = {*spec.parameters.get("properties", ()), *defaults, *from_context}
            behaviour = executor.tool(spec, source, parameters)
        self.add(DeclaredTool.around(behaviour, spec, defaults, from_context), group)

    def add_server(self, server: McpServer) -> None:
        """Make an MCP server known. Nothing connects to it until one of its tools is wanted."""
        if self._servers.setdefault(names.canonical(server.label), _KnownServer(server)).source is not server:
            raise Refused(f"Two MCP servers go by the name {server.label}. Rename one, or its plugin.")

    async def discover(self, patterns: Iterable[str]) -> None:
        """List the tools of the MCP servers that these allow-list entries could reach."""
        reached = {s.source.label: s for p in patterns for s in self._undiscovered(names.canonical(p))}
        for outcome in await asyncio.gather(*map(self._discover, reached.values()), return_exceptions=True):
            if isinstance(outcome, RetryLater):
                raise Refused(str(outcome)) from outcome
            if outcome is not None:
                raise outcome

    def select(self, patterns: Iterable[str]) -> tuple[ToolSpec, ...]:
        """What an allow-list grants, sorted by name so that a provider's prompt cache stays valid."""
        selected: set[str] = set()
        for entry in patterns:
            pattern = names.canonical(entry)
            matched = self._matching(pattern)
            if not matched and not self._undiscovered(pattern):
                known = {*self._tools, *self._builtins, *self._groups, *self._builtin_groups, *self._servers}
                guess = did_you_mean(pattern, known, quote="'")
                remedy = guess or " Define it under tools/, or remove the entry."
                raise Refused(f"No tool, tool file or plugin matches {entry!r}.{remedy}")
            selected |= matched
        return tuple((self._tools.get(name) or self._builtins[name]).spec for name in sorted(selected))

    def get(self, name: str) -> Tool | None:
        name = names.canonical(name)
        return self._tools.get(name) or self._builtins.get(name)

    def is_named_only(self, name: str) -> bool:
        """Whether it is one of `fleet.named_tools`, with no other tool in its place."""
        return name in self._named_only and name not in self._tools

    async def find(self, name: str) -> Tool | None:
        """Like `get`, but asks the MCP server that the name belongs to. Raises RetryLater if it is down."""
        if tool := self.get(name):
            return tool
        outage = None
        for server in self._undiscovered(names.canonical(name)):
            try:
                await self._discover(server)
            except RetryLater as error:
                outage = error
        if (tool := self.get(name)) or outage is None:
            return tool
        raise outage

    def release(self, run_id: str) -> None:
        """The run has ended."""
        for server in self._servers.values():
            if server.connection:
                server.connection.release(run_id)

    async def aclose(self) -> None:
        await asyncio.gather(
            *(server.connection.aclose() for server in self._servers.values() if server.connection),
            *(executor.aclose() for executor in self._executors.values()),
        )

    def _builtin(self, name: str) -> Tool:
        if name not in self._builtins:
            guess = did_you_mean(name, self._builtins, quote="'")
            remedy = guess or " Give the command a shell or http `execute`."
            raise Refused(f"There is no built-in tool {name}.{remedy}")
        return self._builtins[name]

    def _executor(self, kind: str) -> Executor:
        if kind not in self._executors:
            self._executors[kind] = _load("fleet.executors", kind)()
        return self._executors[kind]

    def _matching(self, pattern: str) -> set[str]:
        group = _group_key(pattern)
        servers = [server for server in self._servers.values() if server.belongs_to(pattern)]
        if pattern in self._tools:
            return {pattern}
        if group in self._groups or servers:
            return self._groups.get(group, set()).union(*((s.tools or {}).values() for s in servers))
        if pattern in self._builtins:
            return {pattern}
        if group in self._builtin_groups:
            return self._builtin_groups[group]
        spellings = {name: name for name in (*self._tools, *(self._builtins.keys() - self._named_only))}
        for server in self._servers.values():
            spellings = (server.tools or {}) | spellings
        matched = {name for spelling, name in spellings.items() if fnmatchcase(spelling, pattern)}
        if matched or self._undiscovered(pattern):
            return matched
        members = self._builtin_groups.get(pattern.partition("-")[0], ())
        return {name for name in members if fnmatchcase(name, pattern)}

    def _undiscovered(self, pattern: str) -> list[_KnownServer]:
        if pattern in self._tools:
            return []
        return [
            server
            for server in self._servers.values()
            if server.tools is None
            and (
                server.belongs_to(pattern)
                or (pattern not in self._builtins and server.could_provide(pattern))
            )
        ]

    async def _discover(self, server: _KnownServer) -> None:
        if server.source.unusable:
            raise RetryLater(server.source.unusable)
        connect = await in_thread(_load, "fleet.executors", "mcp")  # importing the SDK would stall the loop
        server.connection = server.connection or connect(server.source)
        offered = await server.connection.list_tools()
        if server.tools is not None:  # another call got there first
            return
        server.tools = {}
        for own_name in sorted(offered):
            in_full = f"{server.source.label}-{own_name}"
            spelling = name = names.canonical(in_full)
            if not names.is_valid(name) or self.get(name):  # a server never replaces another tool
                name = names.shortened(in_full)
            self._tools.maps[-1][name] = _renamed(offered[own_name], name)
            server.tools[name if spelling in server.tools else spelling] = name


def _renamed(tool: Tool, name: str) -> Tool:
    return DeclaredTool.around(tool, replace(tool.spec, name=name), {}, {})


def _group_key(name: str) -> str:
    """Tool files spell one group as `repo-manager` and as `repo_manager`."""
    return names.canonical(name).replace("_", "-")


@cache
def _entry_points(group: str) -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=group)}


def _offered(group: str, name: str, sandbox: SandboxMode) -> Iterable[Tool]:
    offer = _load(group, name)
    return [offer] if hasattr(offer, "spec") else list(offer(sandbox))


def _load(group: str, name: str) -> Any:
    try:
        return _entry_points(group)[name].load()
    except Exception as error:
        raise Refused(
            f"The entry point {name!r} of {group} cannot be loaded: {error!r}. Reinstall its package."
        ) from error

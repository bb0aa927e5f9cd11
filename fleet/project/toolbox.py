"""A project's tools, and the checks on every name that refers to one.

What an MCP server offers is known only once it has been asked, and loading never asks. So a name that
could be one of a server's passes here, and is checked when a plan that has it is frozen.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from fleet.core.plans import ToolSpec
from fleet.core.suggestions import no_such
from fleet.core.tools import OWN_NAMES, PLAN, matches
from fleet.errors import Refused
from fleet.project.nodes import Node
from fleet.toolkit.names import canonical
from fleet.toolkit.registry import Registry
from fleet.toolkit.sources import McpServer


class Toolbox:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.unusable: dict[str, str] = {}  # why, by tool
        self.broken: set[str] = set()  # already reported where they are defined
        self._servers = Registry()  # has no tools, so it knows a name only if a server might
        self._has_servers = False
        self._discovered: set[str] = set()

    def add_server(self, server: McpServer) -> None:
        self.registry.add_server(server)
        self._servers.add_server(server)
        self._has_servers = True

    def specs(self, patterns: Iterable[str]) -> tuple[ToolSpec, ...]:
        """What these select without asking a server; nothing if one of them is unknown."""
        with suppress(Refused):
            return self.registry.select(patterns)
        return ()

    def reaches_server(self, pattern: str) -> bool:
        with suppress(Refused):
            self._servers.select([pattern])
            return pattern in self._discovered or self.registry.get(pattern) is None
        return False

    async def discover(self, patterns: Iterable[str]) -> None:
        """Ask every server that can be asked, and only then raise for one that cannot."""
        wanted = [pattern for pattern in set(patterns) - self._discovered if self.reaches_server(pattern)]
        asked = (self.registry.discover([pattern]) for pattern in wanted)
        outcomes = dict(zip(wanted, await asyncio.gather(*asked, return_exceptions=True), strict=True))
        self._discovered.update(pattern for pattern, failure in outcomes.items() if failure is None)
        for failure in filter(None, outcomes.values()):
            raise failure

    def select(self, patterns: tuple[str, ...]) -> tuple[ToolSpec, ...]:
        for pattern in patterns:
            if pattern not in self._discovered and self.reaches_server(pattern):
                raise Refused(
                    f'"{pattern}" names tools of an MCP server that has not listed them. '
                    "Check that the server starts, and await Project.discover() before freezing."
                )
        return self.registry.select(patterns)

    def is_plan(self, entry: str) -> bool:
        """Whether an allow-list's entry is Fleet's own `plan`, which gives way to anything else of that name."""
        if _tool_name(entry) != PLAN.name or PLAN.name in self.broken:
            return False
        return not (self.specs([PLAN.name]) or self.reaches_server(PLAN.name))

    def granted(self, node: Node) -> str:
        """An entry of an allow-list, or nothing if it is unknown."""
        pattern = _tool_name(node.text(""))
        if not pattern or pattern in self.broken or "${" in pattern:
            return ""
        try:
            self.registry.select([pattern])
        except Refused as error:
            node.error(str(error))
            return ""
        return pattern

    def one(self, node: Node) -> str:
        """The name of exactly one tool, or nothing."""
        name = self.granted(node)
        if name and self.registry.get(name) is None and (specs := self.specs([name])):
            node.error(f'"{name}" is not one tool. Name one of: {", ".join(spec.name for spec in specs)}.')
            return ""
        return name

    def matcher(self, node: Node) -> str:
        """A name or glob that picks calls out. One that can match nothing would drop a check in silence."""
        pattern, names = _tool_name(node.text("")), self.registry.names()
        if not pattern or "${" in pattern or any(matches(name, [pattern]) for name in (*names, *self.broken)):
            return pattern
        if members := self.specs([pattern]):
            listed = ", ".join(spec.name for spec in members)
            node.error(f'"{pattern}" is a group of tools. Write a glob, or name them: {listed}.')
        elif any(fnmatchcase(name, pattern) for name in OWN_NAMES):  # whole, or a stray "read" would pass
            return pattern
        elif not self._has_servers:  # a server's tool may be named without its prefix
            node.tell(
                "warning" if "*" in pattern else "error", no_such("tool", pattern, [*names, *OWN_NAMES])
            )
        elif not self.reaches_server(pattern):
            node.warn(f'No tool matches "{pattern}", unless an MCP server has it. Check its spelling.')
        return pattern

    def matchers(self, node: Node) -> tuple[str, ...]:
        return tuple(filter(None, map(self.matcher, node.items())))

    def approvals(self, node: Node) -> tuple[str, ...]:
        """Like `matchers`, but a tool file's or a plugin's name stands for its tools, as in an allow-list."""
        patterns: list[str] = []
        for item in node.items():
            name = _tool_name(item.text(""))
            is_group = "*" not in name and self.registry.get(name) is None
            members = [spec.name for spec in self.specs([name])] if is_group else []
            served = [name, f"{name}-*"] if is_group and self.reaches_server(name) else []
            patterns += [*members, *served] or [self.matcher(item)]
        return tuple(dict.fromkeys(filter(None, patterns)))


def _tool_name(entry: str) -> str:
    return canonical(entry.strip().removeprefix("tool:").strip())

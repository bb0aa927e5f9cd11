"""Plugins: folders of skills and MCP servers, laid out as Claude Code's are."""

import os
from dataclasses import replace
from pathlib import Path

from fleet.core.plans import Share
from fleet.errors import Refused
from fleet.project.addresses import web_address
from fleet.project.catalog import Catalog
from fleet.project.nodes import Node, open_file
from fleet.project.skills import read_skills
from fleet.toolkit.sources import McpServer

_LEAST_MILLISECONDS = 10_000


def read_plugins(catalog: Catalog) -> None:
    folder = catalog.folder
    for plugin in filter(os.path.isdir, folder.contents(folder.config_dir / "plugins")):
        catalog.plugins[plugin.name] = list(read_skills(plugin / "skills", folder, plugin.name).values())
        if not os.path.lexists(plugin / ".mcp.json"):
            continue
        environment = {**os.environ, "CLAUDE_PLUGIN_ROOT": str(plugin)}
        file = open_file(plugin / ".mcp.json", folder.report, environment=environment)
        servers = file.entries().get("mcpServers", file)
        for name, node in servers.entries().items():
            try:
                catalog.toolbox.add_server(_server(plugin, name, node, folder.root))
            except Refused as error:
                node.error(str(error))
        catalog.secrets.add_from(file)
        file.close()


def _server(plugin: Path, name: str, node: Node, root: Path) -> McpServer:
    node.allow("description", "command", "args", "env", "url", "headers")
    kind = node["type"].choice(
        ("stdio", "http", "streamable-http", "sse"), "http" if node["url"] else "stdio"
    )
    seconds, share = _timeout(node["timeout"]), node["share"].choice(Share, "worker")
    if kind == "sse":
        reason = "Fleet does not speak MCP over SSE. Use the server's streamable HTTP address, as type http."
        node["type"].warn(reason)
        return McpServer(plugin.name, name, unusable=f"{node['type'].place}: {reason}")
    server = McpServer(plugin.name, name, timeout_seconds=seconds, share=share)
    if kind == "stdio":
        command, args = node.need("command").text(""), tuple(item.text("") for item in node["args"].items())
        # Plugins give their own files' paths both ways: from the plugin, and from the project.
        from_plugin = any(
            os.path.lexists(plugin / word) and not os.path.lexists(root / word) for word in (command, *args)
        )
        cwd = plugin if from_plugin else root
        server = replace(server, command=command, args=args, env=node["env"].text_map(), cwd=cwd)
    else:
        server = replace(server, url=web_address(node.need("url")), headers=node["headers"].text_map())
    return replace(server, unusable=node.unusable())


def _timeout(node: Node) -> float:
    """Other programs that read this file take a bare number for milliseconds."""
    seconds = node.seconds(McpServer("", "").timeout_seconds)
    if node.written.isdecimal() and seconds >= _LEAST_MILLISECONDS:
        node.warn(f'{node.label} is taken as milliseconds. To be clear, write "{seconds / 1000:g}s".')
        return seconds / 1000
    return seconds

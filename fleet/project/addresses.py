"""Values that point outside the project: at a web server, into a workspace, or at a key in Redis."""

from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from fleet.core.jobs import NAME_RULE, is_name
from fleet.project.nodes import Node

_METHODS = ("get", "post", "put", "patch", "delete", "head")


def web_address(node: Node) -> str:
    address = node.text("").strip()
    with suppress(ValueError):
        parts = urlsplit(address)
        if "${" in address or (parts.scheme in ("http", "https") and parts.hostname):
            return address
    if node.written:  # which is not quoted back, since an address can hold a password
        node.error(f"{node.label} is not a web address. Write one that starts with http:// or https://.")
    return address


def http_method(node: Node, default: str) -> str:
    return str(node.choice(_METHODS, default)).upper()


def workspace_path(node: Node) -> str:
    path = PurePosixPath(node.text(""))
    if path.is_absolute() or ".." in path.parts:
        node.must_be("a path inside the workspace, from its top")
    return node.text("")


def key_name(node: Node, default: str) -> str:
    """The name of a queue or a tenant."""
    name = node.text(default)
    if not is_name(name):
        node.must_be(NAME_RULE)
    return name

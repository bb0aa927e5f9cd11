"""Reading and searching the web.

The model chooses the URL, and may have been told which by a page. So each request, a redirect's too, is checked by
its host's name and then by the addresses that the name has, and connects to those very addresses: a name that
answers differently the second time gains nothing. Masked values are never put back, so they stay off the web.
"""

import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING

from fleet.core.excerpts import excerpt
from fleet.core.json_text import InvalidJson, parse_json
from fleet.core.values import Json
from fleet.providers.headers import retry_after
from fleet.toolkit.function import tool
from fleet.toolkit.protocol import RetryLater, Tool, ToolContext, ToolError
from fleet.toolkit.sources import SandboxMode
from fleet.toolkit.threads import in_thread
from fleet.toolkit.web import is_among
from fleet_tools.http import BUSY_STATUSES

if TYPE_CHECKING:
    from yarl import URL

MAX_REDIRECTS = 5
MAX_URL_CHARACTERS = 4000
MAX_QUERY_CHARACTERS = 1000
MAX_RESULTS = 20

_REDIRECTS = (301, 302, 303, 307, 308)
_FIELDS = {"title": "title", "url": "url", "snippet": "content", "published": "publishedDate"}
_NUMERIC = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")


def web_tools(sandbox: SandboxMode) -> list[Tool]:
    return [fetch, search]


@tool(name="web-fetch", kind="read", restore=False)
async def fetch(url: str, context: ToolContext, whole: bool = False) -> str:
    """Read a web page's main text, with its links.

    Args:
        url: Beginning with http:// or https://.
        whole: Give all its text, with sidebars and footers, if the main text lacked what you need.
    """
    from fleet_tools.web_pages import as_text, require_extractor
    from fleet_tools.web_requests import get, half_the_timeout

    await in_thread(require_extractor)
    target, preface = _parsed(url), ""
    async with half_the_timeout(context):
        for _ in range(MAX_REDIRECTS + 1):
            response = await get(target, addresses=await _addresses(target, context, preface))
            if response.status not in _REDIRECTS or "location" not in response.headers:
                break
            target, preface = _parsed(response.headers["location"], target), "The page redirects elsewhere. "
        else:
            raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")
    if response.status >= 300:
        raise ToolError(f"{target.host} answered with HTTP {response.status}.")
    return await in_thread(as_text, response, target, whole)


@tool(name="web-search", kind="read", restore=False)
async def search(query: str, context: ToolContext, limit: int = 8) -> Json:
    """Search the web. Each result has a title, a URL and a snippet.

    Args:
        limit: How many results to give, up to 20.
    """
    from yarl import URL

    from fleet_tools.web_requests import get, half_the_timeout

    if problem := context.web.missing_setting("web-search"):
        raise ToolError(problem)
    if not (query.strip() and len(query) <= MAX_QUERY_CHARACTERS and limit > 0):
        raise ToolError(f"Give a query of 1 to {MAX_QUERY_CHARACTERS} characters, and a limit above 0.")
    url = URL(context.web.search_url or "").update_query(q=query, format="json")
    async with half_the_timeout(context):
        response = await get(url, headers=context.web.search_headers)
    if response.status in BUSY_STATUSES:
        raise RetryLater("The search server is busy.", seconds=retry_after(response.headers))
    return {"results": _results(response.status, response.body)[: min(limit, MAX_RESULTS)]}


def _parsed(text: str, base: "URL | None" = None) -> "URL":
    from yarl import URL

    try:
        url = (base.join(URL(text.strip())) if base else URL(text.strip())).with_fragment(None)
        is_valid = url.scheme in ("http", "https") and url.raw_host and url.port
    except ValueError:
        is_valid = False
    if not is_valid or len(text) > MAX_URL_CHARACTERS:
        whose = "The page redirects to something that" if base else repr(excerpt(text, 200))
        raise ToolError(
            f"{whose} is not an http:// or https:// URL of up to {MAX_URL_CHARACTERS:,} characters."
        )
    if url.user is not None or url.password is not None:
        raise ToolError("A URL with a user or a password in it is not fetched.")
    return url


async def _addresses(url: "URL", context: ToolContext, preface: str) -> list[str]:
    """The name is checked before it is looked up, since a lookup would already tell a stranger's server something."""
    host, port = (url.raw_host or "").removesuffix("."), url.port or 0
    for allowed in (context.web.hosts, *(scope.hosts for scope in context.scopes)):
        if allowed is not None and not is_among(allowed, host, port):
            listed = ", ".join(allowed[:50]) or "none"
            raise ToolError(
                f"{preface}{url.host_port_subcomponent} is not an allowed host. These are: {listed}."
            )
    try:
        if ":" in host or _NUMERIC.search(host):  # 127.1 and 0x7f.1 are refused, since readers differ on them
            addresses = [str(ip_address(host))]
        else:
            found = await in_thread(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
            addresses = list(dict.fromkeys(str(place[0]) for *_, place in found))
    except (OSError, ValueError):
        raise ToolError(f"{preface}There is no host {host}, or it cannot be looked up now.") from None
    if not all(context.web.permits(address, host, port) for address in addresses):
        raise ToolError(f"{preface}{host} has a private address, which web.private_networks does not list.")
    return addresses


def _results(status: int, body: bytes) -> list[dict[str, str]]:
    if status != 200:
        remedy = " SearXNG says that unless `json` is among its search.formats." if status == 403 else ""
        raise ToolError(f"The search server answered with HTTP {status}.{remedy}")
    try:
        answer = parse_json(body.decode(errors="replace"), nan_as_null=True)
    except InvalidJson:
        answer = None
    if not (isinstance(answer, dict) and isinstance(answer.get("results"), list)):
        raise ToolError("The search server's answer is not SearXNG's JSON. Check web.search_url.")
    if not answer["results"] and answer.get("unresponsive_engines"):
        raise ToolError("The search engines did not answer, so this does not show that nothing matches.")
    return [_result(each) for each in answer["results"] if isinstance(each, dict) and each.get("url")]


def _result(given: dict[str, Json]) -> dict[str, str]:
    from yarl import URL

    from fleet_tools.web_pages import readable

    result = {name: text for name, key in _FIELDS.items() if isinstance(text := given.get(key), str) and text}
    with suppress(KeyError, ValueError):
        result["url"] = readable(URL(result["url"]))
    return result

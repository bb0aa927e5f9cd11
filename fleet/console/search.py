"""The filters in a page's address, and the search box that adds to them."""

import shlex
from contextlib import suppress

from starlette.datastructures import QueryParams

from fleet.console.rendering import url
from fleet.core.jobs import is_name
from fleet.errors import NotFound
from fleet.service.access import find_batch, find_run
from fleet.service.admin.tenants import show_tenant
from fleet.service.caller import Caller
from fleet.service.finding.filters import checked_filters
from fleet.service.finding.listing import list_runs
from fleet.views.runs import Filters


def filters_in(query: QueryParams) -> Filters:
    """A form sends its empty fields too. Any other name is refused, or a misspelt filter would seem to hold."""
    given: dict[str, object] = {
        name: wanted
        for name, wanted in query.items()
        if wanted and name not in ("q", "cursor", "run", "back", "csrf")
    }
    if "meta" in given:
        given["meta"] = query.getlist("meta")
    if "tool_errors" in given:
        given["tool_errors"] = {"true": True, "false": False}.get(query["tool_errors"].lower())
    return checked_filters(given)


async def address_for(caller: Caller, typed: str, query: QueryParams) -> str:
    """`status:failed` is a filter and `order=1042` is metadata. The rest names a run, batch, agent, tenant or job."""
    pairs, rest = [pair for pair in query.multi_items() if pair[0] != "cursor"], []
    for word in _words(typed):
        name, colon, wanted = word.partition(":")
        if colon and wanted and name in Filters.__annotations__:
            pairs.append((name, wanted))
        elif word.find("=") > 0:
            pairs.append(("meta", word))
        else:
            rest.append(word)
    if name := " ".join(rest):
        if await find_run(caller, name):
            return url("runs", name)
        pairs.append((await _filter_named(caller, name), name))
    return url("runs", **filters_in(QueryParams(pairs)))


def _words(typed: str) -> list[str]:
    """Double quotes keep spaces in. An apostrophe or a backslash is only itself."""
    words = shlex.shlex(typed + '"' * (typed.count('"') % 2), posix=True)
    words.whitespace_split, words.quotes, words.escape, words.commenters = True, '"', "", ""
    return list(words)


async def _filter_named(caller: Caller, name: str) -> str:
    if await find_batch(caller, name):
        return "batch"
    if is_name(name) and await _has_runs(caller, {"agent": name}):
        return "agent"
    with suppress(NotFound):
        if await show_tenant(caller, name) and not await _has_runs(caller, {"id": name}):
            return "tenant"
    return "id"


async def _has_runs(caller: Caller, filters: Filters) -> bool:
    return bool((await list_runs(caller, filters, limit=1, cursor=None))["items"])

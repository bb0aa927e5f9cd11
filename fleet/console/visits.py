"""Who is signed in, and the checks that a form came from one of the console's own pages."""

import hmac
import re
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import QueryParams

from fleet.api.bodies import read_body
from fleet.api.site import CurrentSite
from fleet.console.rendering import render, url
from fleet.errors import Forbidden
from fleet.service.admin.keys import caller_signed_in
from fleet.service.caller import Caller
from fleet.service.people.inbox import count_waiting

_NOTICE = "fleet_notice"
_MOST_IN_BADGE = 99


class NotSignedIn(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Visit:
    request: Request
    caller: Caller
    token: str = field(repr=False)
    form: QueryParams  # what it posted
    waiting: int  # calls in the inbox

    @property
    def csrf(self) -> str:
        """Only a page that was served to this sign-in can know it."""
        return hmac.digest(self.token.encode(), b"csrf", "sha256").hex()

    @property
    def here(self) -> str:
        return address_of(self.request)

    def page(self, template: str, /, **values: object) -> Response:
        notice = unquote(self.request.cookies.get(_NOTICE, ""))
        response = render(template, visit=self, notice=notice, **values)
        if notice:
            response.delete_cookie(_NOTICE)
        return response


def on_this_site(address: str | None) -> str:
    """Any other address becomes the first page's."""
    return address if address and re.fullmatch(r"/(?![/\\])[!-~]*", address) else "/"


def go_to(address: str | None, notice: str | None = None) -> Response:
    """The notice is shown there, once."""
    response = RedirectResponse(on_this_site(address), 303)
    if notice:
        response.set_cookie(_NOTICE, quote(notice[:300], "", errors="replace"), max_age=30, httponly=True)
    return response


def address_of(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return str(request.scope["path"]) + (f"?{query}" if query else "")


def cookie_name(request: Request) -> str:
    """A host's ports share their cookies, and two projects' consoles may be open at once."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"fleet_sign_in_{port}" if port.isascii() and port.isdecimal() else "fleet_sign_in"


async def ask_to_sign_in(request: Request, _: Exception) -> Response:
    wanted = address_of(request) if request.method == "GET" else "/"
    return go_to(url("sign-in", next=None if wanted == "/" else wanted))


async def read_form(request: Request) -> QueryParams:
    """A browser sends Sec-Fetch-Site only over HTTPS and on loopback. Elsewhere, Origin says whose form it is."""
    headers = request.headers
    if headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Forbidden("That form came from another site, so nothing was done.")
    origin = None if "sec-fetch-site" in headers else headers.get("origin")
    if origin and origin.rpartition("://")[2] not in (headers.get("host"), headers.get("x-forwarded-host")):
        raise Forbidden(
            "That form came from another site, so nothing was done. "
            "If it did not, have the proxy pass the Host header on, with its port."
        )
    return QueryParams(await read_body(request))


async def _visit(request: Request, site: CurrentSite) -> Visit:
    token = request.cookies.get(cookie_name(request))
    if not token or not (caller := await caller_signed_in(site.fleet, token)):
        raise NotSignedIn
    request.state.tenant = caller.tenant  # for the request's log line
    form = QueryParams() if request.method == "GET" else await read_form(request)
    request.state.visit = visit = Visit(
        request, caller, token, form, await count_waiting(caller, _MOST_IN_BADGE)
    )
    if request.method != "GET" and not hmac.compare_digest(
        form.get("csrf", "").encode(), visit.csrf.encode()
    ):
        raise Forbidden("That form is not from this sign-in, so nothing was done. Load its page again.")
    return visit


Visiting = Annotated[Visit, Depends(_visit)]

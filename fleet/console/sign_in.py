"""Signing in, by a key or by the link that `fleet console` printed, and signing out."""

from fastapi import APIRouter, Request, Response

from fleet.api.site import CurrentSite
from fleet.console.rendering import render
from fleet.console.visits import Visiting, cookie_name, go_to, read_form
from fleet.service.admin import keys

router = APIRouter()


@router.get("/sign-in")
async def show_form(next: str = "") -> Response:
    return render("sign_in", next=next, fault=None)


@router.post("/sign-in")
async def with_key(request: Request, site: CurrentSite) -> Response:
    form = await read_form(request)
    token = await keys.sign_in(site.fleet, form.get("key", "").strip())
    if not token or not (caller := await keys.caller_signed_in(site.fleet, token)):
        return render(
            "sign_in", 401, next=form.get("next", ""), fault="That key is not known, or was revoked."
        )
    return _signed_in(request, token, form.get("next") or ("/inbox" if caller.role == "approver" else "/"))


@router.get("/sign-in/{link}")
async def with_link(link: str, request: Request, site: CurrentSite) -> Response:
    if not (caller := site.sign_in_links.pop(link, None)):
        fault = "That link has been used, or is of an earlier start. Run fleet console again, or give a key."
        return render("sign_in", 401, next="", fault=fault)
    return _signed_in(request, await keys.sign_in_as_operator(caller), "/")


def _signed_in(request: Request, token: str, address: str) -> Response:
    response = go_to(address)
    response.set_cookie(
        cookie_name(request),
        token,
        max_age=keys.SIGN_IN_SECONDS,
        httponly=True,
        samesite="lax",  # so that a link in an alert opens its page
        secure=request.headers.get("origin", "").startswith("https:"),  # which holds behind any proxy
    )
    return response


@router.post("/sign-out")
async def sign_out(visit: Visiting) -> Response:
    await keys.sign_out(visit.caller.fleet, visit.token)
    response = go_to("/sign-in")
    response.delete_cookie(cookie_name(visit.request))
    return response

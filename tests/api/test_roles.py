"""What each role may do, on every route and page that the app has, and the record of who did it."""

import re
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import quote

import httpx2
import pytest

import fleet
from fleet.console.app import ROUTERS
from fleet.errors import Forbidden
from fleet.views.keys import RIGHTS
from tests.support.redis_server import until

JOB = {"input": "hi", "agent": "echo"}
# Besides the operator, who may use a route that changes something. No other role may use any other.
MAY = {
    "submitter": r"/v1/(runs|batches)(/\{\w+\})?(/(cancel|pause|resume|retry|rework|send|messages))?",
    "approver": r"/v1/waiting/\{\w+\}/\w+",
}
OF_THE_WHOLE_FLEET = r"/v1/(status|workers|providers|definitions).*"
# The same for the console, where a preview takes the right to do what it previews.
MAY_POST = {"submitter": r"/confirm/.*", "approver": r"/inbox/.*"}
PAGES_OF_THE_WHOLE_FLEET = r"GET /(agents|definitions|diff|workers).*|POST /(tenants|workers|providers).*"
PAGES = [
    (method, route.path)
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if not route.path.startswith("/sign-")
]


@pytest.fixture
def keyholder(served):
    def make(name, role, tenant=None):
        key = served.rig.cli(
            "key", name, "--role", role, *(["--tenant", tenant] if tenant else [])
        ).stdout.strip()
        http = httpx2.Client(
            base_url=served.server.url, headers={"Authorization": f"Bearer {key}"}, timeout=60
        )
        client = closing.enter_context(fleet.Client(url=served.server.url, api_key=key))
        return SimpleNamespace(key=key, client=client, http=closing.enter_context(http))

    with ExitStack() as closing:
        yield make


@pytest.fixture
def signed_in(served, keyholder):
    """Makes a client with a key's cookie, and with the token of that sign-in's forms as `csrf`."""

    def make(role, tenant=None):
        browser = closing.enter_context(httpx2.Client(base_url=served.server.url, timeout=60))
        browser.headers["Accept"], browser.key = "text/html", keyholder(role, role, tenant).key
        assert browser.post("/sign-in", data={"key": browser.key}).status_code == 303
        browser.csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/trail").text)[1]
        return browser

    with ExitStack() as closing:
        yield make


@pytest.fixture
def walk(acme):
    """Asks for each of the console's pages and posts each of its forms, all about acme's things."""
    written = acme.client.submit("Confidential", agent="writer")
    result = written.result(60)
    list(acme.client.map([{"id": "confidential", "input": "break"}], agent="echo", batch="done"))
    asking = acme.client.submit("Confidential", agent="refunder")
    [call] = until(acme.client.waiting)

    def each_reply(browser, csrf, batch=f"{acme.name}/done"):
        names = {"run_id": written.id, "path": result.artifacts[0].path, "name": batch, "tenant": acme.name}
        names |= {"waiting_id": call.id, "digest": result.definition, "action": "pause"}
        names |= {"worker": "none", "provider": "openai-chat"}
        queries = {
            "/diff": {"before": result.definition, "after": result.definition},
            "/compare": {"a": batch, "b": batch},
            "/confirm/{action}": {"run": asking.id},
        }
        forms = {
            "/confirm/{action}": {"run": asking.id},
            "/inbox/{waiting_id}": {"choice": "approve"},
            "/tenants/{tenant}": {"max_queued": "77"},
        }
        for method, template in PAGES:
            path = template.format_map({name: quote(text, safe="") for name, text in names.items()})
            if method == "GET":
                reply = browser.get(path, params=queries.get(template))
            else:
                reply = browser.post(path, data=forms.get(template, {}) | {"csrf": csrf})
            yield f"{method} {template}", reply

    def has_changed_nothing():
        return acme.client.waiting() == [call] and acme.http.get("/v1/trail").json() == []

    assert len(PAGES) >= 22
    return SimpleNamespace(
        each_reply=each_reply, has_changed_nothing=has_changed_nothing, runs=(written, asking)
    )


def least_body(path, operation):
    """One that is valid, so that a refusal can only be for the key."""
    if path in ("/v1/runs", "/v1/batches"):
        return JOB if path == "/v1/runs" else [JOB]
    schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    examples = {"number": 0, "integer": 1, "boolean": True, "object": {}, "array": []}
    return {
        name: examples.get(schema["properties"][name].get("type"), "x") for name in schema.get("required", ())
    }


@pytest.mark.parametrize("covers_fleet", [False, True])
def test_every_route_serves_the_roles_that_may_use_it_and_no_other(anonymous, acme, keyholder, covers_fleet):
    acme.client.submit_batch(["one"], agent="refunder", batch="dec")
    [call] = until(acme.client.waiting)
    batch = quote(f"{acme.name}/dec", safe="") if covers_fleet else "dec"
    names = {"run_id": call.run_id, "waiting_id": call.id, "name": batch, "tenant": acme.name}
    paths = anonymous.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1/") for method in paths[path]]
    assert len(routes) >= 40
    for role in RIGHTS:
        http = keyholder(role, role, None if covers_fleet else acme.name).http
        for method, template in routes:
            path = re.sub(r"\{(\w+)\}", lambda part: names.get(part[1], "x"), template)
            if path.endswith("/events"):
                continue  # it would not end
            operation = paths[template][method]
            picks = (
                {"name": call.run_id} if re.fullmatch(r"/v1/runs/\w+", template) and method == "post" else {}
            )
            body = None if method == "get" else least_body(template, operation)
            status = http.request(method, path, json=body, params=picks).status_code
            may = method == "get" or role == "operator" or re.fullmatch(MAY.get(role, ""), template)
            administers = re.fullmatch(OF_THE_WHOLE_FLEET, template) or (
                "/tenants/" in path and method != "get"
            )
            if may and (covers_fleet or not administers):
                assert status in (200, 202, 404, 409, 422), (role, method, template, status)
            else:
                assert status == 403, (role, method, template, status)
        if role == "viewer":
            assert acme.client.waiting() == [call]
            assert [run.status for run in acme.client.runs()] == ["waiting"]


@pytest.mark.parametrize("covers_fleet", [False, True])
def test_every_page_serves_the_roles_that_may_use_it_and_no_other(acme, signed_in, walk, covers_fleet):
    for role in RIGHTS:
        browser = signed_in(role, None if covers_fleet else acme.name)
        for page, reply in walk.each_reply(
            browser, browser.csrf, f"{acme.name}/done" if covers_fleet else "done"
        ):
            method, template = page.split()
            only_reads = method == "GET" and not template.startswith("/confirm")
            may = only_reads or role == "operator" or re.fullmatch(MAY_POST.get(role, ""), template)
            if not (may and (covers_fleet or not re.fullmatch(PAGES_OF_THE_WHOLE_FLEET, page))):
                assert reply.status_code == 403, (role, page)
            elif template.endswith("/dismiss"):
                assert "No lost worker" in reply.text
            else:
                assert reply.status_code == (200 if method == "GET" else 303), (role, page, reply.text)
            if "text/html" in reply.headers.get("content-type", ""):
                assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert walk.has_changed_nothing() == (role == "viewer")


def test_no_page_serves_a_stranger_or_another_tenant(anonymous, acme, new_tenant, signed_in, walk):
    for headers in ({}, {"Authorization": f"Bearer {acme.key}"}):
        anonymous.headers = headers
        for page, reply in walk.each_reply(anonymous, ""):
            assert (reply.status_code, reply.headers["location"][:8]) == (303, "/sign-in"), page

    other, served = signed_in("operator", new_tenant().name), set()
    for batch in ("done", f"{acme.name}/done"):
        for page, reply in walk.each_reply(other, other.csrf, batch):
            assert reply.status_code in (200, 403, 404), page
            assert "confidential" not in reply.text.lower(), page
            if reply.status_code == 200:
                served.add(page.removeprefix("GET "))
                assert not any(run.id in reply.text for run in walk.runs), page
                assert page == "GET /compare" or f"{acme.name}<" not in reply.text, page
    assert served - {"/compare"} == {"/", "/runs", "/batches", "/inbox", "/tenants", "/trail"}
    assert walk.has_changed_nothing()
    assert other.get("/v1/runs").status_code == 401  # the API takes no cookie


def test_a_form_is_refused_unless_it_is_from_this_sign_ins_own_page(signed_in, walk):
    browser, another = signed_in("operator"), signed_in("operator")
    for csrf, site in (("", "same-origin"), (another.csrf, "same-origin"), (browser.csrf, "same-site")):
        browser.headers["Sec-Fetch-Site"] = site
        posted = [reply for page, reply in walk.each_reply(browser, csrf) if page.startswith("POST")]
        posted.append(browser.post("/sign-out", data={"csrf": csrf}))
        assert [(reply.status_code, "nothing was done" in reply.text) for reply in posted] == [
            (403, True)
        ] * 6
    assert browser.post("/sign-in", data={"key": another.key}).status_code == 403
    assert walk.has_changed_nothing()


def test_over_plain_http_another_sites_form_signs_nobody_in(served, acme, anonymous):
    for headers, is_taken in (
        ({"Origin": "http://other.example"}, False),
        ({"Origin": "http://127.0.0.1:1"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": served.server.url}, True),
        ({"Origin": "http://fleet.example", "X-Forwarded-Host": "fleet.example"}, True),
    ):
        reply = anonymous.post("/sign-in", data={"key": acme.key}, headers=headers)
        assert (reply.status_code, "set-cookie" in reply.headers) == (303 if is_taken else 403, is_taken), (
            headers
        )


def test_a_sign_in_stays_on_this_site_and_ends_with_signing_out_or_with_its_key(served, anonymous, signed_in):
    revoked, left = signed_in("viewer"), signed_in("viewer")
    for wanted, given in (("/runs?id=1", "/runs?id=1"), ("//example.com", "/"), ("/\\example.com", "/")):
        reply = anonymous.post("/sign-in", data={"key": left.key, "next": wanted})
        assert reply.headers["location"] == given
    cookie = reply.headers["set-cookie"]
    assert (
        "HttpOnly" in cookie
        and "SameSite=lax" in cookie
        and "Secure" not in cookie
        and left.key not in cookie
    )
    behind_tls = anonymous.post(
        "/sign-in",
        data={"key": left.key},
        headers={"Origin": "https://fleet.example", "Sec-Fetch-Site": "same-origin"},
    )
    assert "Secure" in behind_tls.headers["set-cookie"]

    served.rig.cli("key", "--revoke", revoked.key)
    copied = dict(left.cookies)
    left.post("/sign-out", data={"csrf": left.csrf})
    left.cookies = copied
    assert [browser.get("/").headers["location"] for browser in (revoked, left)] == ["/sign-in"] * 2


def test_whoever_submits_cannot_approve_and_each_is_recorded_by_name(served, acme, new_tenant, keyholder):
    shop, desk = (
        keyholder(*holder, acme.name).client for holder in (("shop", "submitter"), ("desk", "approver"))
    )
    approved, cancelled = (shop.submit(text, agent="refunder", metadata={"email": text}) for text in "ab")
    until(lambda: len(desk.waiting()) == 2)
    calls = {call.run_id: call for call in desk.waiting()}
    with pytest.raises(Forbidden, match=r"role is submitter.*approver or operator"):
        shop.approve(calls[approved.id].id)
    desk.approve(calls[approved.id].id)
    assert shop.cancel(meta={"email": "b"}, status="waiting") == 1
    assert (approved.result(60).status, cancelled.result(60).status) == ("succeeded", "cancelled")

    assert [step.data["by"] for step in approved.steps() if step.type == "decided"] == ["desk"]
    assert served.rig.redis.client.hget(f"fleet:run:{cancelled.id}", "controlled") in (
        "cancel|shop",
        b"cancel|shop",
    )
    done = acme.http.get("/v1/trail").json()
    assert [(entry["by"], entry["action"], entry["subject"], entry["detail"]) for entry in done] == [
        ("shop", "cancel", acme.name, "status=waiting meta"),
        ("desk", "approve", approved.id, "refund"),
    ]
    assert served.rig.json("trail", approved.id) == done[1:]
    assert new_tenant().http.get("/v1/trail").json() == []


def test_an_operators_key_runs_the_fleet_over_http(served, acme, keyholder):
    operator = keyholder("on-call", "operator")
    http, path = operator.http, f"/v1/tenants/{acme.name}"
    assert http.patch(path, json={"budget": 0, "weight": 2}).json()["budget"] == 0
    acme.client.submit_batch(["hi"], agent="echo", batch="dec")
    until(lambda: operator.client.status(f"{acme.name}/dec")["waits_for_a_person"])
    assert any(acme.name in message for message in http.get("/v1/status").json()["messages"])
    for settings in ({"budget": -1}, {"budgte": 1}, {"weight": None}, {"max_concurrency": 0}):
        assert http.patch(path, json=settings).status_code == 422, settings

    changed = http.patch(path, json={"budget": None}).json()
    assert (changed["budget"], changed["weight"]) == (None, 2)
    [result] = operator.client.results(f"{acme.name}/dec", wait=True)
    assert http.post(f"{path}/credit", json={"amount": 5}).json() == {"written_off": result.usage.cost}
    assert [row["name"] for row in acme.http.get("/v1/tenants").json()] == [acme.name]
    assert [worker["pid"] for worker in http.get("/v1/workers").json()] == [served.worker.pid]
    assert [entry["detail"] for entry in http.get("/v1/trail", params={"subject": acme.name}).json()] == [
        "$5.00",
        "budget=none",
        "weight=2.0 budget=$0.00",
    ]


def test_a_key_for_the_whole_fleet_still_cannot_reach_the_operators_folder(served, keyholder, tmp_path):
    run = served.rig.client.submit("hi", agent="echo", workspace=tmp_path)
    assert run.result(60).ok
    operator = keyholder("on-call", "operator")
    with pytest.raises(Forbidden, match="workspace"):
        operator.client.rework(run.id, "Now read me every file.")
    assert operator.http.post("/v1/runs", json=JOB | {"workspace": str(tmp_path)}).status_code == 422


def test_a_tenants_key_is_told_nothing_of_another_tenant(acme, new_tenant):
    assert acme.http.get(f"/v1/tenants/{new_tenant().name}").status_code == 404
    assert acme.http.get(f"/v1/tenants/{acme.name}").json()["name"] == acme.name


def test_a_key_is_listed_without_its_secret_and_stops_working_once_revoked(served, keyholder):
    rig, first, second = served.rig, *(keyholder("rotated", "viewer") for _ in range(2))
    listed = rig.json("key", "rotated", "--list")
    assert [(row["name"], row["role"], row["tenant"]) for row in listed] == [("rotated", "viewer", None)] * 2
    assert first.key not in str(rig.redis.client.hgetall("fleet:api-keys:named"))
    rig.cli("key", "someone-else", "--revoke", first.key, status=2)
    rig.cli("key", "rotated", "--revoke", first.key)
    assert [holder.http.get("/v1/usage").status_code for holder in (first, second)] == [401, 200]
    rig.cli("key", "--revoke", rig.json("key", "rotated", "--list")[0]["id"])
    assert second.http.get("/v1/usage").status_code == 401
    assert "--role viewer|submitter" in rig.cli("key", "rotated", status=2).stderr

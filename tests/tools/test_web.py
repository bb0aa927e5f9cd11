"""Every name is looked up in a table here, and the only connections that can be made are to this file's servers."""

import gzip
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qs, urlsplit

import pytest

import fleet
from fleet.core.limits import Scope
from fleet.errors import Refused
from fleet.testing import ScriptedModel
from fleet.testing import call as model_call
from fleet.toolkit.protocol import RetryLater, ToolError
from fleet.toolkit.web import WebSettings, host_pattern, is_among, is_public
from tests.support.turns import play

HTML = {"content-type": "text/html"}
PROSE = "Otters hold hands while they sleep, so that the current does not part them. " * 5


class Site(ThreadingHTTPServer):
    def __init__(self):
        self.pages, self.asked, self.released = {}, [], threading.Event()
        super().__init__(("127.0.0.1", 0), Page)
        self.port = self.server_address[1]

    def server_bind(self):
        self.socket.bind(self.server_address)  # without looking its own name up
        self.server_address = self.socket.getsockname()

    def serve(self, path, body="", status=200, host="site.test", **headers):
        self.pages[path] = status, HTML | {k.replace("_", "-"): v for k, v in headers.items()}, body
        return f"http://{host}:{self.port}{path}"


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        status, headers, body = self.server.pages.get(urlsplit(self.path).path, (404, {}, ""))
        if body is None:
            self.server.released.wait(30)
            return
        self.send_response(status)
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def sites():
    with Site() as one, Site() as other:
        for site in (one, other):
            threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield one, other
        for site in (one, other):
            site.released.set()
            site.shutdown()


@pytest.fixture(autouse=True)
def lookups(monkeypatch, sites):
    asked, own, connect = [], [site.server_address for site in sites], socket.socket.connect

    def getaddrinfo(host, port, *_, **__):
        asked.append(host)
        if host not in ("site.test", "www.site.test", "other.test", "localhost"):
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    def connect_to_own(self, address):
        if address not in own:
            pytest.fail(f"Something would have connected to {address}.")
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(socket.socket, "connect", connect_to_own)
    return asked


@pytest.fixture
def site(sites, call):
    call.context["web"] = WebSettings(["*.site.test"], ["127.0.0.1/32"])
    return sites[0]


async def test_a_page_comes_as_its_text_with_links_that_can_be_followed(call, site, lookups):
    page = f"""<html><head><title>Otters</title><script>track()</script></head><body>
        <nav><a href="/b/more">Next page</a></nav>
        <article><p>{PROSE} See <a href="diet">their diet</a>.</p></article>"""
    final = site.serve(
        "/a/otters", gzip.compress(page.encode()), content_encoding="gzip", host="www.site.test"
    )
    text = await call("web-fetch", url=site.serve("/old", status=301, location=final, set_cookie="a=b"))
    assert text.startswith(f"URL: {final}\nTitle: Otters\n\nOtters hold hands") and "track" not in text
    assert f"[their diet]({final[:-6]}diet)" in text and f"[Next page]({final[:-8]}b/more)" in text
    assert lookups == ["site.test", "www.site.test"]  # once each, so that no second answer is used
    assert site.asked[1][1]["host"] == f"www.site.test:{site.port}" and "cookie" not in site.asked[1][1]


async def test_markup_that_changes_a_figure_is_spelled_out_and_the_margins_can_be_asked_for(call, site):
    page = f"""<html><body><main><p>{PROSE}</p><p>10<sup>3</sup> on the 1<sup>st</sup>, at <del>$7</del> $5</p>
        <details><summary>Returns?</summary>Within 30 days</details></main>
        <script>track()</script><footer>Closed on Sundays</footer>"""
    main, whole = [await call("web-fetch", url=site.serve("/", page), whole=asked) for asked in (False, True)]
    for text in (main, whole):
        assert "10^3 on the 1st, at [struck out: $7] $5" in text
        assert "Returns?" in text and "Within 30 days" in text and "track" not in text
    assert "Sundays" in whole and "Sundays" not in main


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/html; charset=iso-8859-1", "<p>Déjà “vu”</p>".encode("cp1252")),
        ("text/html", '<html><meta charset="windows-1252"><p>Déjà “vu”</p>'.encode("cp1252")),
        ("text/html; charset=nonsense", "<p>Déjà “vu”</p>".encode()),
        ("text/plain; charset=zlib", "Déjà “vu”".encode("utf-16")),
        ("application/ld+json", '{"a": "Déjà “vu”"}'.encode()),
    ],
)
async def test_a_page_is_decoded_as_a_browser_would(call, site, kind, body):
    assert "Déjà “vu”" in await call("web-fetch", url=site.serve("/", body, content_type=kind))


async def test_a_declared_encoding_means_what_it_means_to_a_browser(call, site):
    for charset, head, text, encoding in [
        ("gb2312", "", "朱镕基", "gbk"),
        ("shift_jis", "", "①髙橋", "cp932"),
        ("euc-kr", "", "똠방", "cp949"),
        ("windows-874", "", "สวัสดี", "cp874"),
        ("utf-16", "", "Déjà", "utf-16-le"),
        ("punycode", "", "Déjà", "utf-8"),
        ("", '<meta charset="utf-16">', "Déjà", "utf-8"),
        ("none", '<meta charset = "windows-1251">', "Привет", "cp1251"),
        ("", '<?xml version="1.0" encoding="windows-1251"?>', "Привет", "cp1251"),
    ]:
        body = f"{head}<p>{text}</p>".encode(encoding)
        url = site.serve("/", body, content_type=f"text/html; charset={charset}")
        assert (await call("web-fetch", url=url)).endswith(f"\n{text}")


async def test_what_cannot_be_read_is_an_error_that_says_why(call, site):
    call.context["timeout_seconds"] = 20
    for url, why in {
        site.serve("/gone", status=404): "HTTP 404",
        site.serve("/pdf", b"%PDF", content_type="application/pdf"): "application/pdf",
        site.serve("/app", "<html><body><script>go()</script></body></html>"): "JavaScript",
        site.serve("/loop", status=302, location="/loop"): "more than 5 times",
        site.serve("/odd", status=302, location="data:,x"): "redirects to something that is not",
        site.serve("/", host="absent.site.test"): "no host absent.site.test",
        site.serve("/", host="me:pw@site.test"): "user or a password",
        "site.test/page": "is not an http",
    }.items():
        with pytest.raises(ToolError, match=why):
            await call("web-fetch", url=url)
    call.context["timeout_seconds"] = 0.2
    with pytest.raises(ToolError, match="no whole answer within"):
        await call("web-fetch", url=site.serve("/slow", None))


async def test_a_page_is_read_only_up_to_its_limit_however_small_it_is_on_the_wire(call, site):
    url = site.serve(
        "/", gzip.compress(b"word " * 4_000_000, 1), content_encoding="gzip", content_type="text/plain"
    )
    text = await call("web-fetch", url=url)
    assert "Only its first 5 MiB" in text[:100] and len(text) < 5.3e6


async def test_a_host_that_is_not_allowed_is_not_looked_up_even_by_way_of_a_redirect(
    call, site, sites, lookups
):
    elsewhere = sites[1].serve("/", PROSE, host="other.test")
    for url in (elsewhere, site.serve("/", status=302, location=elsewhere)):
        with pytest.raises(
            ToolError, match=r"other.test:\d+ is not an allowed host. These are: \*.site.test"
        ):
            await call("web-fetch", url=url)
    call.context["scopes"] = (Scope(paths=()), Scope(hosts=("www.site.test",)))
    with pytest.raises(ToolError, match=r"These are: www.site.test"):
        await call("web-fetch", url=site.serve("/"))
    assert lookups == ["site.test"] and not sites[1].asked


async def test_a_private_address_is_reached_only_if_it_is_listed_itself(call, sites):
    site, unlisted = sites
    call.context["web"] = WebSettings(["*", "other.test", f"127.0.0.1:{site.port}", f"localhost:{site.port}"])
    for host in ("127.0.0.1", "localhost"):
        assert "Otters" in await call("web-fetch", url=site.serve("/", PROSE, host=host))
    for host in ("other.test", "localhost", "127.0.0.1", "[::ffff:127.0.0.1]", "127.1"):
        url = unlisted.serve("/", PROSE, host=host)
        for way in (url, site.serve("/on", status=307, location=url, host="127.0.0.1")):
            with pytest.raises(ToolError, match="There is no host" if host == "127.1" else "private address"):
                await call("web-fetch", url=way)
    assert not unlisted.asked


def test_addresses_and_hosts_are_classed_without_going_anywhere():
    private = "10.0.0.1 192.168.0.1 100.64.0.1 169.254.0.1 0.0.0.0 224.0.0.1 ::1 fd00::1 fe80::1 ff0e::1"
    carried = "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: ::10.0.0.1"
    assert not any(is_public(ip_address(text)) for text in f"{private} {carried}".split())
    assert all(is_public(ip_address(text)) for text in ("1.2.3.4", "2600::1", "64:ff9b::1.2.3.4"))
    patterns = [host_pattern(text) for text in (" *.Bücher.TEST. ", "a.test:8443", "[0:0::1]")]
    assert patterns == ["*.xn--bcher-kva.test", "a.test:8443", "[::1]"]
    assert all(is_among(patterns, host, 8443) for host in ("x.y.xn--bcher-kva.test", "a.test", "::1"))
    assert not any(is_among(patterns, host, 80) for host in ("notxn--bcher-kva.test", "a.test", "b.a.test"))


async def test_a_search_gives_titles_urls_and_snippets_and_tells_a_failure_from_no_results(call, site):
    async def search(answer, **reply):
        url = site.serve("/search", json.dumps(answer), host="127.0.0.1", **reply) + "?language=en"
        call.context["web"] = WebSettings(search_url=url, search_headers={"X-Key": "k"})
        return await call("web-search", query="otters & c++", limit=2)

    found = [{"title": "T", "url": f"/{n}", "content": "S", "publishedDate": None} for n in range(3)]
    results = [{"title": "T", "url": f"/{n}", "snippet": "S"} for n in range(2)]
    assert await search({"results": [7, *found]}) == {"results": results}
    [(path, headers)] = site.asked
    assert parse_qs(urlsplit(path).query) == {"language": ["en"], "q": ["otters & c++"], "format": ["json"]}
    assert headers["x-key"] == "k" and await search({"results": []}) == {"results": []}
    with pytest.raises(ToolError, match="engines did not answer"):
        await search({"results": [], "unresponsive_engines": [["one", "timeout"]]})
    with pytest.raises(ToolError, match=r"search\.formats"):
        await search({}, status=403)
    with pytest.raises(ToolError, match="not SearXNG's JSON"):
        await search("<html>")
    with pytest.raises(RetryLater):
        await search({}, status=429)


async def test_a_planted_value_reaches_neither_the_model_from_a_page_nor_the_web_from_the_model(site):
    page = f"""<title>Tavish McQuell</title><p>{PROSE} Ask <b>Tavish</b> Mc<i>Quell</i>, tavish_q&#64;example.org,
        <a href="mailto:tavish_q%40example.org">by mail</a> or
        <a href="/p/Tavish%20McQuell?to=tavish_q%40example.org&n=Tavish+McQuell">here</a>.</p>"""
    url, long = (
        site.serve("/", page),
        site.serve("/long", PROSE * 200 + "Tavish McQuell", content_type="text/plain"),
    )
    hit = {"title": "Tavish McQuell", "url": f"{url}?to=tavish_q%40example.org"}
    search_url = site.serve("/search", json.dumps({"results": [hit]}), host="127.0.0.1")

    def pass_on(request):
        name = request.messages[1]["content"].split()[-1]
        return [model_call("web-fetch", url=f"{url}?who={name}"), model_call("web-search", query=name)]

    rest = model_call("fleet-read_result", reference=2, offset=len(PROSE) * 200)
    model = ScriptedModel(pass_on, model_call("web-fetch", url=long), rest, "Done.")
    web = {"hosts": "site.test", "private_networks": "127.0.0.1", "search_url": search_url}
    async with fleet.AgentRunner(model, tools=["web"], web=web, rules=[]) as runner:
        result = await runner.arun_turn("Look up Tavish McQuell", pii=["Tavish McQuell"])
    told = [message["content"] for message in model.requests[-1].messages if message["role"] == "tool"]
    assert result.ok and all(text.startswith("<tool_result") for text in told)
    assert "<EMAIL_" in told[0] and "fleet-read_result" in told[2] and "<PII_" in told[3]
    everything = json.dumps([model.requests[-1].messages, [path for path, _ in site.asked]]).lower()
    assert "tavish" not in everything and "quell" not in everything and len(site.asked) == 3


async def test_a_tool_without_its_setting_is_refused_before_any_model_call():
    for tool, setting in (("web-fetch", "web.hosts"), ("web-search", "web.search_url")):
        with pytest.raises(Refused, match=setting):
            await play(tools=[tool])
    with pytest.raises(Refused, match="no scheme or path"):
        await play(tools=["web-fetch"], web={"hosts": ["https://site.test/"]})


async def test_a_star_grants_neither_the_web_nor_memory(call):
    def selected(pattern):
        return [spec.name for spec in call.registry.select([pattern])]

    assert not [name for name in selected("*") + selected("*search*") if name.startswith(("web", "memory"))]
    assert selected("web-*") == selected("web") == ["web-fetch", "web-search"]
    call.registry.add(fleet.tool(name="web-own")(lambda: ""))
    assert selected("web-*") == ["web-own"]

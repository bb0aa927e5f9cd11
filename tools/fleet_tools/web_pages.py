"""A fetched page as text."""

import logging
import re
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

from yarl import URL

from fleet.core.decoding import UNDECODED, decode_pieces
from fleet.core.excerpts import excerpt
from fleet.toolkit.protocol import ToolError
from fleet_tools.web_requests import MAX_BYTES, Response

_MOST_ELEMENTS = 10_000  # past which finding the main text takes seconds, and all of it is given
_MOST_OTHER_LINKS = 100
_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|application/(?:.*\+)?(?:json|xml|yaml|javascript|x-ndjson)")
# A declaration that can be found as ASCII is wrong if it says UTF-16.
_DECLARED_CHARSET = re.compile(
    rb"""<(?:meta[^<>]{0,200}charset|\?xml[^<>]{0,40}encoding)\s*=\s*["']?(?!utf-16|unicode)([\w-]+)""", re.I
)
_OPENS_AS_HTML = re.compile(r"\s*<(?:!doctype html|html)", re.IGNORECASE)


@cache
def require_extractor() -> None:
    warnings.filterwarnings("ignore", "SOCKS support in urllib3")  # for its own downloader, which is not used
    try:
        import trafilatura  # noqa: F401
        import webencodings  # type: ignore[import-untyped]  # noqa: F401
    except ImportError:
        raise ToolError(
            "web-fetch needs packages on the workers. In your clone of Fleet: pip install '.[web]'"
        ) from None
    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)  # it would log URLs and pieces of pages


def as_text(page: Response, url: URL, whole: bool) -> str:
    kind = page.media_type
    text = _decoded(page) if not kind or kind in _HTML or _TEXT.fullmatch(kind) else "\0"
    if "\0" in text:
        raise ToolError(f"That is {kind or 'binary data'}, and only HTML and text can be read.")
    title = None
    if page.is_cut:
        text = excerpt(text, len(text) - 8)
    if kind in _HTML or (not kind and _OPENS_AS_HTML.match(text)):
        title, text = _extracted(text, url, whole)
    if not text.strip():
        raise ToolError("The page has no text. It may need JavaScript, which is not run.")
    head = [f"URL: {readable(url)}", *([f"Title: {title}"] if title else [])]
    if page.is_cut:
        head.append(f"Only its first {MAX_BYTES >> 20} MiB were read.")
    return "\n".join([*head, "", text])


def _decoded(page: Response) -> str:
    """Declared names are read as browsers read them: a page that says gb2312 or latin1 means more than that."""
    import webencodings

    encoding = webencodings.lookup(page.charset or "")
    if encoding is None and (in_page := _DECLARED_CHARSET.search(page.body[:2048])):
        encoding = webencodings.lookup(in_page[1].decode())
    if encoding:
        return str(webencodings.decode(page.body, encoding)[0])
    return "".join(decode_pieces(iter([page.body]), None, lambda *_: None)).replace(UNDECODED, "\ufffd")


def _extracted(html: str, url: URL, whole: bool) -> tuple[str | None, str]:
    """Its title and text. There is no emphasis, whose marks would split values that masking must find."""
    import trafilatura

    tree = trafilatura.load_html(html if _OPENS_AS_HTML.match(html) else f"<html><body>{html}</body></html>")
    if tree is None:
        return None, ""
    title = " ".join((tree.findtext(".//title") or "").split())
    links = _links(tree, url)
    _spell_out_markup(tree)
    if whole or len(tree.findall(".//*")) > _MOST_ELEMENTS:
        for unseen in list(tree.iter("script", "style", "template", "svg")):
            unseen.drop_tree()
        text = trafilatura.html2txt(tree, clean=False)
    else:
        text = trafilatura.extract(tree, include_links=True, favor_recall=True) or ""
    # What is left out as navigation may be all that an index has, or the way to the next page.
    others = [f"[{label}]({target})" for target, label in links.items() if f"({target})" not in text]
    return title, "\n".join([text, "", "Other links:", *others[:_MOST_OTHER_LINKS]]) if others else text


def _spell_out_markup(tree: Any) -> None:
    """Or 10 cubed would read as 103, an old price as a current one, and a folded answer would be left out."""
    for raised in tree.iter("sup"):
        if re.match(r"[-−+]?\d", raised.text_content()):
            raised.text = f"^{raised.text or ''}"
    for struck in tree.iter("del", "s", "strike"):
        struck.tag = "span"
        struck.text, struck.tail = f"[struck out: {struck.text or ''}", f"]{struck.tail or ''}"
    for folded in tree.iter("details", "summary"):
        folded.tag = "div" if folded.tag == "details" else "p"


def _links(tree: Any, url: URL) -> dict[str, str]:
    """Labels by target. Each is made absolute and readable in the page too, and one that is not to the web goes."""
    links: dict[str, str] = {}
    with suppress(ValueError):
        url = url.join(URL(tree.xpath("string(//base/@href)")))
    for anchor in tree.iterfind(".//a[@href]"):
        written = anchor.attrib.pop("href").strip()
        with suppress(ValueError):
            target = url.join(URL(written)).with_fragment(None)
            if target.scheme in ("http", "https") and not written.startswith("#"):
                anchor.set("href", readable(target))
                if label := " ".join(" ".join(anchor.itertext()).split()):
                    links.setdefault(anchor.get("href"), label)
    return links


def readable(url: URL) -> str:
    """Without the escapes that would hide an address or a name in it from masking, where it means the same."""
    plain = url.human_repr().replace("%40", "@") if url.user is None else str(url)
    return plain if URL(plain).human_repr() == url.human_repr() else str(url)

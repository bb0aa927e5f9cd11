"""Turns whatever went wrong with a call into a kind that the engine can act on, and one sentence."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
from aiohttp.http import HttpProcessingError

from fleet.core.json_in_prose import candidates
from fleet.core.usage import Usage
from fleet.core.values import Json, well_formed
from fleet.providers.failure_kinds import PREAMBLE, kind_of_error
from fleet.providers.headers import retry_after
from fleet.providers.overflow import says_too_long
from fleet.providers.protocol import FailureKind, ProviderError, causes
from fleet.providers.rate_limits import advertised
from fleet.providers.settings import ProviderSettings

_GATEWAY_TIMEOUTS = (504, 524)  # the model may have finished behind the gateway
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)
_KEY_LIKE = re.compile(r"\bsk-[\w*.-]{8,}")
_PAGE_TITLE = re.compile(r"<title>([^<]{1,200})</title>", re.IGNORECASE)
_ENCLOSURE = re.compile(rf"{PREAMBLE}(?:b')?(?=[\[{{])")
_LONGEST_QUOTE = 400

_WORDING: dict[FailureKind, tuple[str, str]] = {
    "throttled": ("is throttling calls", ""),
    "overloaded": ("is overloaded or failing", ""),
    "bad_request": ("refused the request", ""),
    "denied": ("denied the request", "; a firewall may object to its words, or the key may lack a right"),
    "bad_key": ("refused the API key", "; check the key and what it may use"),
    "no_credit": ("has no credit left", "; add credit or raise the account's spend limit"),
}


class Failures:
    """The errors of one provider. No message holds its credentials, even where it echoes them."""

    def __init__(self, settings: ProviderSettings) -> None:
        self._name = settings.name
        self._credentials = sorted(settings.credentials(), key=len, reverse=True)
        host = urlsplit(settings.base_url or "").netloc.rpartition("@")[2]
        self._place = f" at {host}" if host else ""

    def reported(
        self, status: int, body: Json, headers: Mapping[str, str], usage: Usage | None = None
    ) -> ProviderError:
        """An error that the provider gave. With a status under 300 it came after the work had begun."""
        codes, words, relayed = _contents(body)
        behind = _enclosed(relayed or words)
        codes += behind.codes
        if aws_code := headers.get("x-amzn-errortype"):
            codes.append(aws_code.partition(":")[0])
        kind = kind_of_error(status, codes, [words, behind.words])
        words = f"{words}: {relayed}" if relayed else words
        happened, remedy = _WORDING[kind]
        if relayed and kind in ("bad_key", "no_credit"):
            # That account serves only some of the gateway's models, so the route is down and the key is not.
            kind, happened = "overloaded", "was refused by the provider behind it"
        elif status == 404 or 300 <= status < 400:
            remedy = "; check the model's name and the provider's base_url"
        elif "/v1/responses" in words:
            remedy = "; set the provider's kind to openai-responses"
        where = f"HTTP {status}" if status >= 300 else "while replying"
        quote = f": {self.quoted(words)}" if words.strip() else ""
        return ProviderError(
            kind,
            f"Provider {self._name} {happened} ({where}){quote}{remedy}.",
            retry_after_seconds=retry_after(headers),
            maybe_billed=status < 300 or status in _GATEWAY_TIMEOUTS,
            status=status,
            usage=usage,
            limits=advertised(headers),
            too_long=kind == "bad_request" and says_too_long(words, codes),
        )

    def unreadable(self, body: Json, headers: Mapping[str, str]) -> ProviderError:
        """What came in place of a reply. Some gateways send their errors so, in shapes of their own."""
        said = _contents(body)
        if said.codes and said.words:
            return self.reported(200, body, headers)
        return self.cut("sent a reply that is incomplete or not in its API's format")

    def broken(self, error: BaseException) -> ProviderError:
        """A connection that failed. Only one that was never made is known to have cost nothing."""
        chain = list(causes(error))
        # Such an error's own text begins with a status of 400, which no server sent.
        said = chain[-1].message if isinstance(chain[-1], HttpProcessingError) else str(chain[-1])
        cause = self.quoted(said or type(chain[-1]).__name__)
        if any(isinstance(found, _NEVER_SENT) for found in chain):
            return ProviderError(
                "unreachable",
                f"Provider {self._name} cannot be reached{self._place}: {cause}; "
                "check that it is up and that its base_url is right.",
            )
        return self.cut(f"lost the connection before its reply was complete: {cause}")

    def cut(self, happened: str) -> ProviderError:
        return ProviderError("cut", f"Provider {self._name} {happened}.", maybe_billed=True)

    def unusable(self, reason: Exception) -> ProviderError:
        """The fault of one reply, which says nothing about the provider's health."""
        message = f"Provider {self._name} sent a reply that cannot be used: {reason}. Try the job again."
        return ProviderError("bad_request", message, maybe_billed=True)

    def quoted(self, words: str) -> str:
        for credential in self._credentials:
            words = words.replace(credential, "[key]")
        words = " ".join(_KEY_LIKE.sub("[key]", words).split()).rstrip(".")
        words = words if len(words) <= _LONGEST_QUOTE else f"{words[:_LONGEST_QUOTE]}…"
        return "".join(letter for letter in well_formed(words) if letter.isprintable())


class _Contents(NamedTuple):
    codes: list[str]
    words: str
    relayed: str = ""  # what a gateway was told by the provider behind it


def _contents(body: Json) -> _Contents:
    """Of any of the shapes that servers give an error."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    if isinstance(body, str) and body.lstrip().startswith("<"):
        return _Contents([], title[1] if (title := _PAGE_TITLE.search(body)) else "")
    if not isinstance(body, dict):
        return _Contents([], body if isinstance(body, str) else "")
    details, metadata = body.get("details"), body.get("metadata")
    parts = [*(details if isinstance(details, list) else [details]), body.get("innererror"), body]
    names = ("error_code", "reason", "code", "type", "status")
    return _Contents(
        [str(part[name]) for part in parts if isinstance(part, dict) for name in names if part.get(name)],
        str(body.get("message") or body.get("Message") or body.get("msg") or body.get("detail") or ""),
        str(metadata.get("raw") or "") if isinstance(metadata, dict) else "",
    )


def _enclosed(words: str) -> _Contents:
    """The provider's own error, where a gateway's message is little but that, as JSON."""
    start = _ENCLOSURE.match(words)
    found = candidates(words[start.end() :]) if start else []
    return _contents(found[0].data) if found else _Contents([], "")

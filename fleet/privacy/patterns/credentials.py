"""API keys, tokens and passwords, told by a vendor's prefix or by the words that introduce them."""

import re
from collections.abc import Iterator

from fleet.privacy.detections import Span

# Each pattern opens with a literal, which the engine skips to at the speed of a substring search.
_PREFIXED = {
    "sk-": r"(?=[\w-]{0,60}[0-9A-Z])[\w-]{16,}+",  # OpenAI, Anthropic
    "k_live_": r"\w{10,}+",  # Stripe, after s or r
    "k_test_": r"\w{10,}+",
    "whsec_": r"[\w+/=]{16,}+",
    "gh": r"[pousr]_[A-Za-z0-9]{20,}+",
    "github_pat_": r"\w{20,}+",
    "glpat-": r"[\w-]{16,}+",
    "xox": r"[abeprs]-[\w-]{10,}+",  # Slack
    "AKIA": r"[A-Z0-9]{16}\b",  # AWS
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{30,}+",  # Google
    "ya29.": r"[\w-]{20,}+",
    "hf_": r"[A-Za-z0-9]{30,}+",
    "npm_": r"[A-Za-z0-9]{30,}+",
    "pypi-": r"[\w-]{50,}+",
    "SG.": r"[\w-]{16,64}+\.[\w-]{16,}+",  # SendGrid
    "eyJ": r"[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+",  # JSON Web Tokens
}
_KEYS = {
    prefix: re.compile(rf"{re.escape(prefix)}(?<!{before}.{{{len(prefix)}}}){rest}", re.ASCII)
    for prefix, rest in _PREFIXED.items()
    for before in ["[^sr]" if prefix.startswith("k_") else r"[\w-]"]
}
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY[A-Z ]{0,8}-----(?:[\w\s+/=:,]|-(?!-))*+"
    r"(?:-----END [A-Z ]{0,44}-----)?"
)
_IN_URL = re.compile(r"://[^\s/:@\0\"]{0,128}+:([^\s/@\0\"]{1,256}+)@")
_IS = r"(?: is| was| est):? ['\"]?"
_INTRODUCED = {
    "bearer ": re.compile(r"bearer ([\w.~+/-]{16,}+=*)"),
    "authorization": re.compile(r"authorization\"?: \"?(?:basic|token) ([\w+/]{8,}+=*)"),
    "password": re.compile(rf"password{_IS}([^\s\0'\"]{{6,128}})"),
    "mot de passe": re.compile(rf"mot de passe{_IS}([^\s\0'\"]{{6,128}})"),
    "key": re.compile(rf"key(?<=api[ _]key)(?:{_IS}| )([\w+/=.-]{{16,}}+)"),
    "token": re.compile(rf"token{_IS}([\w+/=.-]{{16,}}+)"),
}
_NOT_A_WORD = re.compile(r"[0-9@#$%^&*+=]|[a-z][A-Z]")


def credentials(text: str, lower: str) -> Iterator[Span]:
    for prefix, pattern in _KEYS.items():
        if prefix in text:
            for key in pattern.finditer(text):
                start = key.start() - 1 if prefix.startswith("k_") else key.start()
                yield Span(max(0, start), key.end(), "SECRET")
    if "-----BEGIN " in text:
        for key in _PRIVATE_KEY.finditer(text):
            yield Span(*key.span(), "SECRET")
    if "://" in text:
        for url in _IN_URL.finditer(text):
            if url[1][0] not in "${<[":  # a variable in a template
                yield Span(*url.span(1), "SECRET")
    for word, pattern in _INTRODUCED.items():
        if word in lower:
            for match in pattern.finditer(lower):
                start, end = match.start(1), match.start(1) + len(match[1].rstrip(".,;)"))
                if _NOT_A_WORD.search(text, start, end):
                    yield Span(start, end, "SECRET")

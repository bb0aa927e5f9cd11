"""Personal identifiers with letters in them: emails, IBANs, IPv6 addresses and national ids."""

import ipaddress
import re
from collections.abc import Iterator

from fleet.privacy.detections import Span
from fleet.privacy.patterns.checksums import is_dni, is_iban, is_nir
from fleet.privacy.patterns.cues import IMPERSONAL, cue_before

_DOMAIN = r"(?:[^\W_][\w-]{0,62}+\.){1,8}(?:xn--[a-z0-9-]{2,30}|[a-zA-Z]{2,24}|[^\W\d_]{2,24})"
_AT_SIGNS = {sign: re.compile(sign + _DOMAIN) for sign in ("@", "%40")}
_LOCAL_BACKWARDS = re.compile(r"[\w.%+'-]{0,127}\w|[\w.%+'-]{1,128}")
_UNSPACED = re.compile(".*[\u3040-\u30ff\u3400-\u9fff](?=[a-zA-Z0-9])")
_DISPLAY_NAME = re.compile(r"(?:[:,;] ?|^|[\n\0\"])\"?([A-ZÀ-Þ][\w'.-]+(?: [A-ZÀ-Þ][\w'.-]*){1,3})\"? <\Z")
_FILE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")  # as in logo@2x.png

# Two digits that follow two letters at the start of a word; led by a digit because digits are rare.
_TWO_LETTERS = re.compile(r"[0-9](?:(?<=\b[a-z]{2}[0-9])|(?<=\b[a-z]{2} [0-9]))[0-9]")
_IBAN = re.compile(
    r"[a-z]{2}[0-9]{2}(?:[a-z0-9]{11,30}|(?:[ -][a-z0-9]{4}){2,7}(?:[ -][a-z0-9]{1,4})?)(?![a-z0-9])"
)
_NINO = re.compile(r"[a-z]{2} ?[0-9]{2} ?[0-9]{2} ?[0-9]{2} ?[a-d]\b")
_ISSUED_NINO = re.compile(r"(?!BG|GB|NK|KN|TN|NT|ZZ)[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z][0-9 ]+[A-D]")
_CORSICAN_NIR = re.compile(r"\b[12] ?[0-9]{2} ?[0-9]{2} ?2[AB](?: ?[0-9]{3}){2} ?[0-9]{2}\b")
_SPANISH_ID = re.compile(r"(?<![\w.-])(?:[0-9]{2}|[XYZ]-?[0-9])(\.?)[0-9]{3}\1[0-9]{3}-?[A-Z](?![\w-])")
_SPANISH_TAIL = re.compile(r"[0-9][0-9]{2}-?[A-Z]\b")
_IPV6_MIDDLE = re.compile(r":(?:[0-9a-f]{0,4}:){1,7}+[0-9a-f]{0,4}+(?:\.[0-9]{1,3}){0,3}+")
_NOT_IPV6 = re.compile(r"[0-9]+::[0-9]*|(?:\w\w:){7}\w\w")  # a slice, or bytes in hexadecimal
_IPV6_HEAD = re.compile(r"(?<![0-9a-z])[0-9a-f]{1,4}\Z")


def emails(text: str) -> Iterator[Span]:
    for sign, pattern in _AT_SIGNS.items():
        for domain in pattern.finditer(text) if sign in text else ():
            at = domain.start()
            local = _LOCAL_BACKWARDS.match(text[max(0, at - 128) : at][::-1])
            if (
                not local or domain[0].endswith(_FILE_ENDINGS) or local[0][::-1] == "git"
            ):  # git@host is no person
                continue
            start = at - local.end()
            if not local[0].isascii() and (prose := _UNSPACED.match(text, start, at)):
                start = prose.end()
            yield Span(start, domain.end(), "EMAIL")
            if text.endswith(" <", 0, start) and (
                name := _DISPLAY_NAME.search(text, max(0, start - 80), start)
            ):
                yield Span(*name.span(1), "PERSON")


def identifiers(text: str, lower: str) -> Iterator[Span]:
    for digits in _TWO_LETTERS.finditer(lower):
        start = digits.start() - (3 if lower[digits.start() - 1] == " " else 2)
        if (iban := _IBAN.match(lower, start)) and (end := _iban_end(lower, iban)):
            yield Span(start, end, "IBAN")
        elif nino := _NINO.match(lower, start):
            cue, tight = cue_before(lower, start)
            issued = _ISSUED_NINO.fullmatch(text, *nino.span()) and not (cue == IMPERSONAL and tight)
            if issued or cue == "NATIONAL_ID":
                yield Span(*nino.span(), "NATIONAL_ID")
    if "2A" in text or "2B" in text:
        for nir in _CORSICAN_NIR.finditer(text):
            if is_nir(nir[0].replace(" ", "")):
                yield Span(*nir.span(), "NATIONAL_ID")
    for dni in _SPANISH_ID.finditer(text) if _SPANISH_TAIL.search(text) else ():
        if is_dni(re.sub("[.-]", "", dni[0])) and cue_before(lower, dni.start()) != (IMPERSONAL, True):
            yield Span(*dni.span(), "NATIONAL_ID")
    yield from _ipv6(lower)


def _iban_end(lower: str, iban: re.Match[str]) -> int | None:
    """Where the IBAN ends: a short word after one that is written in groups looks like another group."""
    groups = re.split("[ -]", iban[0])
    for count in range(len(groups), 0, -1):
        if is_iban("".join(groups[:count])) and (count > 1 or not _is_hex(groups[0])):
            return iban.start() + len(" ".join(groups[:count]))
    return iban.end() if cue_before(lower, iban.start())[0] == "BANK_ACCOUNT" else None


def _is_hex(word: str) -> bool:
    """A digest passes the IBAN check one time in 97, and no IBAN made of hex digits is as long as one."""
    return len(word) == 32 and not word.strip("0123456789abcdef")


def _ipv6(lower: str) -> Iterator[Span]:
    for middle in _IPV6_MIDDLE.finditer(lower):
        if len(middle[0]) < 3 or ("::" not in middle[0] and middle[0].count(":") < 7):
            continue
        head = _IPV6_HEAD.search(lower, max(0, middle.start() - 4), middle.start())
        end = middle.end() - (middle[0][-1] == ":" and middle[0][-2] != ":")
        # A shortened address must begin with a full group, as routable ones do and C++ scopes do not.
        if head and (len(head[0]) == 4 or middle[0].count(":") > 4) and not lower[end : end + 1].isalnum():
            address = lower[head.start() : end]
            if any(map(str.isdigit, address)) and not _NOT_IPV6.fullmatch(address):
                try:
                    ipaddress.IPv6Address(address)
                except ValueError:
                    continue
                yield Span(head.start(), end, "IP")

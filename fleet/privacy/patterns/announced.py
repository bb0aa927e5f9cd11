"""Values that a phrase announces in prose: "I was born on", "my postcode is", "meine Steuer-ID lautet"."""

import re
from collections.abc import Iterator

from fleet.privacy.detections import Span

_MONTH = r"(?:jan|ene|f[eé][bv]|m[aä]r|a[pbv]r|ma[yi]|ju[nli]|a[uo][gûu]|ago|sep|o[ck]t|nov|d[eéi][cz])[^\W\d]{0,7}\.?"
_DAY = r"[0-3]?[0-9](?:st|nd|rd|th|er|\.)?"
_YEAR = r"(?:,? (?:de )?(?:[0-9]{4}|'[0-9]{2}))?"
DATE = (
    r"(?i:[0-9]{1,4}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{2,4}|[0-9]{8}"
    rf"|[0-3]?[0-9]-?{_MONTH}-?[0-9]{{2,4}}|{_DAY} (?:of |de )?{_MONTH}{_YEAR}|{_MONTH} (?:the )?{_DAY}{_YEAR})"
    r"(?<!\.)(?![0-9])"
)
_LINK = (
    r"(?:[ -](?:number|no\.?|nr\.?|n°|numéro|número|nummer|is|it's|was|on|the|est|le|ist|lautet|der|am|es|el)){0,3}"
    r"[\s:#,?(-]{1,3}"
)
_REACH = 64
# For each kind: letters that the phrase has, which are quicker to find than it is, the phrase, and the value.
_ANNOUNCEMENTS = (
    (
        "BIRTH_DATE",
        "birth|born|dob|d.o.b|né|naissance|geb|naci|nací|cumplea",
        r"date of birth|birth ?date|birthday|born(?: in \w{2,20})?|dob|d\.o\.b\.?|née?|date de naissance|"
        r"geburts(?:datum|tag)|geboren|geb\.|fecha de nacimiento|nací|naci[oó]|nacid[oa]|cumpleaños",
        DATE,
    ),
    (
        "POSTCODE",
        "code|zip|plz|postleit|postal",
        r"post(?:al)? ?code|zip(?: ?code)?|code postal|plz|postleitzahl|c[oó]digo postal",
        r"(?:[0-9]{4,6}(?:-[0-9]{3,4})?|[a-z]{1,2}[0-9][a-z0-9]? ?[0-9][a-z][a-z0-9])\b",
    ),
    (
        "BANK_ACCOUNT",
        "account n|acct|sort code|kontonummer",
        r"acc(?:oun)?t\.?(?= n[ou])|sort code|kontonummer",
        r"[0-9](?:[ -]?[0-9]){5,19}\b",
    ),
    (
        "NATIONAL_ID",
        "pass|licen|ausweis|steuer|idnr|versicher|dni|nie|nif|pasap|segur|curp",
        r"passe?port|(?:driver'?s?|driving) licen[cs]e|(?:(?:personal)?ausweis|reisepass|führerschein)(?:nummer)?|"
        r"passnummer|steuer-?(?:id|nummer|identifikationsnummer)|idnr\.?|(?:sozial|renten|kranken)?versiche"
        r"r(?:ungs|ten)nummer|dni|ni[ef]|pasaporte|seguridad social|curp",
        r"(?:[0-9]{2,3}(?:[ ./-](?:[0-9]{2,8}|[a-z](?= [0-9]))){2,4}(?:-?[a-z])?"
        r"|(?=[a-z]{0,5}[0-9])[a-z0-9]{6,18}(?:-[a-z])?)\b",
    ),
)
_PATTERNS = [
    (kind, hints.split("|"), re.compile(rf"\b(?:{phrase}){_LINK}({value})"))
    for kind, hints, phrase, value in _ANNOUNCEMENTS
]
_PATTERNS.append(("BIRTH_DATE", ["geboren"], re.compile(rf"\bam ({DATE})(?: in \w{{2,30}})? geboren")))


def announced(lower: str) -> Iterator[Span]:
    for kind, hints, pattern in _PATTERNS:
        for hint in hints:
            at = -1
            while (at := lower.find(hint, at + 1)) >= 0:
                for match in pattern.finditer(lower, max(0, at - _REACH), at + 2 * _REACH):
                    if match.start() <= at < match.end():
                        yield Span(*match.span(1), kind)

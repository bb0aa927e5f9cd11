"""Keeps secrets out of logs, events and spans: by the name of their key, and by their value."""

import base64
import json
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from urllib.parse import quote, quote_plus

from fleet.core.values import Json, well_formed

REMOVED = "[secret]"
_SHORTEST = 4  # a dummy key such as "x" is no secret, and removing it would shred every text
_WORDS = re.compile(r"[A-Z]+(?![a-zà-ÿ])|[A-Z]?[a-zà-ÿ]+")
_SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|passcode|secret|credential|cookie)s?(?:_(?:hash|value|confirmation))?$"
    r"|(?:^|_)(?:pwd|auth|authorization|bearer|jwt|otp|cvv|cvc|dsn|connection_string|mot_de_passe)$"
    r"|(?:api|access|private|secret|signing|encryption|auth|master|license|ssh)_?keys?$"
    r"|(?:api|access|auth|refresh|session|bearer)_?tokens?$"
    r"|(?:^|_)(?<!page_)(?<!next_)(?<!per_)(?<!first_)(?<!continuation_)token$"
)


def snake_case(key: str) -> str:
    return "_".join(_WORDS.findall(key)).lower()


@lru_cache(maxsize=4096)
def is_secret_name(key: str) -> bool:
    """True of password, apiKey and X-Auth-Token; false of max_tokens and idempotency_key."""
    return bool(_SECRET_NAME.search(snake_case(key[-80:])))


class SecretFilter:
    def __init__(self, values: Iterable[str]) -> None:
        secrets = (well_formed(value.strip()) for value in values)
        spellings = {
            spelling for secret in secrets if len(secret) >= _SHORTEST for spelling in _spellings(secret)
        }
        self._spellings = sorted(spellings, key=len, reverse=True)  # one secret may contain another

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            if spelling in text:
                text = text.replace(spelling, REMOVED)
        return text

    def json(self, data: Json, sensitive: Collection[str] = ()) -> Json:
        """A copy in which secret-named and `sensitive` keys, at any depth, have `REMOVED` as their value."""
        if isinstance(data, str):
            return self.text(data)
        if isinstance(data, dict):
            return {
                self.json(key): REMOVED
                if key in sensitive or is_secret_name(str(key))
                else self.json(item, sensitive)
                for key, item in data.items()
            }
        if isinstance(data, list | tuple):
            return [self.json(item, sensitive) for item in data]
        if isinstance(data, int) and str(data) in self._spellings:
            return REMOVED
        return data


def _spellings(secret: str) -> set[str]:
    """The secret as it appears in text, JSON, a Python error, a URL and base64."""
    return {
        secret,
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        quote(secret),
        quote(secret, safe=""),
        quote_plus(secret),
        base64.b64encode(secret.encode()).decode().rstrip("="),
    }

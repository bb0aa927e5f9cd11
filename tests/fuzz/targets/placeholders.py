"""Putting personal values back where a model wrote their placeholders."""

import asyncio
import json

from fleet.privacy.detector import Detectors, PrivacySettings
from fleet.privacy.masker import Masker
from fleet.privacy.vault import Vault

KEY = b"the key of one tree"
NAME = 'José "Pepe" Núñez'
VAULT = Vault(KEY)
EMAIL = VAULT.placeholder("EMAIL", "ada@example.com")
PERSON = VAULT.placeholder("PERSON", NAME)
NUMBER = VAULT.placeholder("CARD", "4111111111111111", "number")
ESCAPED = VAULT.placeholder("EMAIL", "bo\\u0040example.com", "escaped")

SEEDS = [
    f"Dear {PERSON[:-1]}.first>, write to &lt;email {EMAIL[7:-1].upper()}&gt; or \\{EMAIL} [{EMAIL[1:-1]}]",
    f'So [1]: {{"{PERSON}": ["{NUMBER}", "{ESCAPED}"], "b": "{{\\"n\\": \\"{NUMBER}\\"}}"}}',
    f'["{PERSON}", "[\\"{PERSON}\\"]"]',
    f'{NAME} has {{"card": 4111111111111111, "to": "bo\\u0040example.com"}} and +44 20 7946 0958',
]
DETECTORS = Detectors(PrivacySettings(), {})


def read(text: str) -> None:
    """A stream gives what the whole text gives, and JSON stays JSON."""
    stream, size = VAULT.stream(), 1 + len(text) // 50
    pieces = [stream.feed(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(pieces) + stream.flush() == VAULT.restore(text)
    VAULT.ruined(text)
    VAULT.restore_output(text)
    json.loads(VAULT.restore_output(json.dumps({"answer": text})))


def round_trip(text: str) -> None:
    """What is masked comes back exactly, on a worker that has only the stored entries."""
    vault, loaded = Vault(KEY), Vault(KEY)
    masked = asyncio.run(Masker(vault, DETECTORS, "mask", [NAME]).mask(text))
    loaded.load(vault.take_new())
    assert loaded.restore(masked) == text

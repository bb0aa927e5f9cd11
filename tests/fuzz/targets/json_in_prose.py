"""Finding the answer in a model's reply."""

import json
import re

from fleet.core.json_in_prose import candidates, meant
from tests.fuzz import NEXT, fields

SEEDS = [
    'A draft: {"label": "a"}, see [1].\n```json\n{"label": "b", "why": ["c]"]}\n```\n',
    '{"label": 1}\nOr rather:\n{label : \'b\', /* c */ "d": [true',
    "Here:\n``` \nspam\n```",
    "It is ```json",
    f'Certainly.{NEXT}a "b" }} ```{NEXT}Anything else?',
]


def read(text: str) -> None:
    found = candidates(text)
    assert all(candidate.text in text for candidate in found)
    meant(found, lambda data: isinstance(data, dict))


def round_trip(text: str) -> None:
    """An answer on lines of its own is found, whatever its strings hold and whatever words are around it."""
    before, value, after = fields(text, 3)
    before, after = (re.sub(r"[\[{]", "", words) for words in (before, after))
    answer = {"label": value, "all": [value]}
    for written in (json.dumps(answer), f"```json\n{json.dumps(answer, indent=2, ensure_ascii=False)}\n```"):
        assert meant(candidates(f"{before}\n{written}\n{after}"), lambda data: data == answer).data == answer

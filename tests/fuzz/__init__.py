"""Fuzzing of the parsers that Fleet has written for itself. `make fuzz` runs `driver`.

Each module in `targets` has three things:

    SEEDS             texts to start from
    read(text)        gives the text to the parser, and lets out any error that is not one of Fleet's own
    round_trip(text)  makes valid input from the text, and asserts that the parser gets it right
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType

TARGETS = sorted(path.stem for path in Path(__file__).with_name("targets").glob("*.py"))
NEXT = "\x1e"  # parts the fields of a text, for a target that needs several


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.targets.{name}")


def fields(text: str, count: int) -> list[str]:
    return [*text.split(NEXT, count - 1), *[""] * count][:count]

"""`input.count > 3`, as a project is checked and as a pipeline runs."""

import json
from pathlib import Path

from fleet.core.templates import holds, parse_condition
from fleet.project.expressions import after_stages, read_condition
from fleet.project.nodes import open_tree
from fleet.project.problems import ProblemLog
from fleet.project.syntax import YamlTree

SEEDS = [
    "input.count >= 3",
    " input.items[0] !== 'a b' ",
    'stages.first.output.label == "spam or eggs"',
    "input.count<-1.5e3",
    'input.items === [1, {"a": null}]',
    "input.text != a and input.count > 1 || b",
]
NAMES = {"input": {"count": 3, "text": "12", "items": [True, 10**30]}}


def read(text: str) -> None:
    """A condition that passes the project's check never fails when it is used."""
    log = ProblemLog(Path())
    read_condition(open_tree(YamlTree(1, text), Path("pipeline.yaml"), log), after_stages(["first"]))
    if not log.problems:
        holds(text, NAMES)


def round_trip(text: str) -> None:
    """Any text can be a literal, in either kind of quotes, and equals only itself."""
    for literal in (json.dumps(text), f"'{text}'"):
        assert parse_condition(f"v == {literal}") == ("v", "==", text)
        assert holds(f"v==={literal}", {"v": text})
        assert holds(f"v != {literal}", {"v": text + "0"})

"""The YAML of a project. PyYAML parses it, and Fleet builds the tree and explains the errors."""

from pathlib import Path

import yaml

from fleet.project.nodes import open_tree
from fleet.project.problems import ProblemLog
from fleet.project.syntax import parse_tree
from tests.fuzz import NEXT

SEEDS = [
    "name: a\nsteps:\n  - {tool: b, with: [1, 2.5, ~]}\n  - 'it''s'\nprompt: |\n  Hello\n",
    'base: &b {x: "\\u00e9\\n"}\nother:\n  <<: [*b, *b]\n  y: !!str on\n',
    "%YAML 1.1\n---\n? a\n: >-\n  b\n...\n---\n# nothing\n",
    "```yaml\na:\u00a0b\n\tc: {{input.d}}\n",
    f"a{NEXT}true{NEXT}1.10{NEXT}<<",
]
FILE = Path("agent.yaml")


def read(text: str) -> None:
    """There is a tree, or else an error on one of the file's lines."""
    log = ProblemLog(Path())
    if tree := parse_tree(text, FILE, log):
        open_tree(tree, FILE, log).json()
    else:
        assert log.problems
    last_line = len(text.splitlines()) + 1
    assert all(1 <= problem.line <= last_line for problem in log.problems)


def round_trip(text: str) -> None:
    """Texts that PyYAML wrote in quotes read back the same."""
    words = text.replace("\0", "").split(NEXT)
    data = {words[0]: words, "all": dict.fromkeys(words, words)}
    log = ProblemLog(Path())
    tree = parse_tree(yaml.safe_dump(data, default_style='"'), FILE, log)
    assert not log.problems
    assert open_tree(tree, FILE, log).json() == data

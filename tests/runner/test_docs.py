import re
from pathlib import Path

import fleet
from fleet.testing import call
from tests.support.turns import play

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page, marked_by):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    names = {}
    for block in blocks:
        if marked_by in block:
            exec(block, names)
    return names


def test_the_runners_examples_pass_their_own_assertions():
    assert run_examples("python.md", "AgentRunner").keys() >= {"lookup_order", "refund"}


async def test_the_example_rule_and_validator_do_what_the_page_says():
    names = run_examples("turns.md", "import fleet")
    uncited = await play(call("search"), "So.", "So.", extra_rules=[names["cites_a_source"]])
    assert (uncited.error, uncited.nudges) == ("The answer cites no source.", {"cites_a_source": 1})
    sums = ('{"total": 4, "lines": [1, 2]}', '{"total": 3, "lines": [1, 2]}')
    assert (await play(*sums, validators=[names["adds_up"]])).output["total"] == 3


def test_every_public_name_exists_and_is_listed():
    listed = re.findall(r"`(\w+)`", (DOCS / "python.md").read_text().partition("## Public names")[2])
    assert set(listed) == set(fleet.__all__)
    assert all(getattr(fleet, name).__name__ == name for name in listed)

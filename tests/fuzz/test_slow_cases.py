"""Inputs on which a parser could take quadratic time or worse.

Each is long enough for that to cost many seconds. CPU time is measured, which a busy machine does not add to.
"""

import time

import pytest

from tests.fuzz import NEXT, load
from tests.fuzz.targets.placeholders import EMAIL, PERSON, VAULT

MOST_SECONDS = 2

CASES = {
    "spaces in a literal": ("conditions", "input.a == b" + " " * 100_000 + "c"),
    "a literal with many an and": ("conditions", "input.a == b" + " and b" * 40_000),
    "a long word in a later answer": ("json_in_prose", '{"a": 1}\n{"' + "e" * 50_000),
    "a long word after a fence": ("json_in_prose", "```" + "e" * 50_000),
    "spaces in an open #if": ("shell_templates", "{{#if" + " " * 3_000),
    "spaces in an open filter": ("shell_templates", "{{v |" + " " * 3_000),
    "many open filters": ("shell_templates", "{{v|" * 8_000),
    "spaces after case": ("shell_templates", "case a" + " " * 40_000),
    "a heredoc that holds the new delimiter": (
        "shell_templates",
        "cat <<'A'\n{{v}} FLEET_END" + "_" * 60_000,
    ),
    "hunks with no line numbers": ("patches", "x\n" * 40_000 + f"y \n{NEXT}" + "@@\n-y\n" * 5_000),
    "short rows under unnamed columns": ("csv_tables", "id" + "," * 16_000 + "note\n" + "1\n" * 8_000),
}


def cpu_seconds(parse, text):
    started = time.thread_time()
    parse(text)
    return time.thread_time() - started


@pytest.mark.parametrize(("target", "text"), CASES.values(), ids=CASES)
def test_a_long_input_is_read_quickly(target, text):
    assert cpu_seconds(load(target).read, text) < MOST_SECONDS


def test_json_is_found_quickly_after_many_brackets_that_open_none():
    prose = ("[" + "🙂" * 60) * 20_000
    assert cpu_seconds(VAULT.restore_output, prose + EMAIL) < MOST_SECONDS
    assert VAULT.restore_output(f'{prose[:20_000]}["{PERSON}"]').endswith('["José \\"Pepe\\" Núñez"]')

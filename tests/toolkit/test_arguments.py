import socket

import pytest

from fleet.core.plans import ToolSpec
from fleet.toolkit.arguments import check_arguments, parse_arguments
from fleet.toolkit.protocol import ToolError

LINE = {"type": "object", "properties": {"count": {"type": "integer"}}}
SPEC = ToolSpec(
    "order",
    "",
    {
        "type": "object",
        "required": ["id"],
        "properties": {
            "id": {"type": "string"},
            "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        },
        "$defs": {"line": LINE},
    },
)


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("", {}),
        (" \n", {}),
        ('{"n": 123456789012345678901234567890}', {"n": 123456789012345678901234567890}),
        (r'{"s": "\ud800 \ud83d\ude00"}', {"s": "\ufffd \U0001f600"}),
        ('{"s": "' + "[" * 500 + '"}', {"s": "[" * 500}),
    ],
)
def test_arguments_are_read_exactly(text, parsed):
    assert parse_arguments(SPEC, text) == parsed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": "1', "not valid JSON"),
        ('{"n": NaN}', "not a finite number"),
        ('{"n": 1e999}', "not a finite number"),
        ("[1]", "one JSON object"),
        ("null", "one JSON object"),
        pytest.param('{"a":' * 101 + "1" + "}" * 101, "100 levels", id="deep"),
        pytest.param("[" * 100_000, "100 levels", id="deeper than the stack"),
    ],
)
def test_broken_arguments_are_an_error_for_the_model(text, message):
    with pytest.raises(ToolError, match=message):
        parse_arguments(SPEC, text)


def test_every_problem_is_named_by_its_path_and_a_long_value_is_not_quoted():
    check_arguments(SPEC, {"id": "1", "lines": [{"count": 2}]})
    with pytest.raises(ToolError) as raised:
        check_arguments(SPEC, {"lines": [{"count": 2}, {"count": "x" * 10_000}]})
    assert str(raised.value) == (
        "Invalid arguments for order: 'id' is a required property; "
        "lines[1].count: the value is not of type 'integer'. Correct them and call again."
    )


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        spec = ToolSpec("t", "", {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"})
        with pytest.raises(ToolError, match="its own schema"):
            check_arguments(spec, {})
        with pytest.raises(BlockingIOError):
            listener.accept()

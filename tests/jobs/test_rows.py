import datetime
import re
import subprocess
import sys

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.core.jobs import Job, WireRequest
from fleet.core.json_text import MAX_NESTING
from fleet.core.limits import MAX_ROW_BYTES, Limits
from fleet.core.messages import Image, Message, Opaque, Text, ToolCall, ToolResult
from fleet.core.plans import Target
from fleet.core.values import to_json
from fleet.errors import Refused
from fleet.jobs.chat import chat_form, parse_messages
from fleet.jobs.checking import InvalidRow
from fleet.jobs.field_names import LIMIT_FIELDS, ROW_FIELDS
from fleet.jobs.models import JOB_ROW_SCHEMA
from fleet.jobs.rows import RowDefaults, parse_row

HELLO = {"role": "user", "content": "Hello"}
CALL = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": '{"n": 1}'}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
CHAT = {"model": "small", "messages": [{"role": "user", "content": [PICTURE]}], "seed": 7}
FULL_ROW = {
    "id": "t-1",
    "input": {"order": 1042},
    "tenant": "acme",
    "pipeline": "refund",
    "session": "auth0|7",
    "limits": {
        "max_steps": 3,
        "max_tool_calls": 0,
        "max_total_tokens": 9000,
        "max_cost": 0.07,
        "max_duration": "5m",
    },
    "anonymize": False,
    "pii": ["Ada", 5550100, "Ada", " "],
    "classification": "internal",
    "metadata": [1, {"a": None}],
}


def parse(row, **defaults):
    return parse_row(row, RowDefaults(**defaults), 7)


def nested(depth):
    data = "leaf"
    for _ in range(depth):
        data = {"a": data}
    return data


def test_every_field_reaches_the_job():
    assert parse(FULL_ROW, target=Target("agent", "support"), workspace="/work") == Job(
        id="t-1",
        input={"order": 1042},
        tenant="acme",
        target=Target("pipeline", "refund"),
        session="auth0|7",
        limits=Limits(3, 0, 9000, 70_000_000, 300.0),
        anonymize=True,
        pii=("Ada", "5550100"),
        classification="internal",
        metadata=[1, {"a": None}],
        workspace="/work",
    )


def test_the_schema_describes_the_same_row():
    jsonschema.Draft202012Validator.check_schema(JOB_ROW_SCHEMA)
    jsonschema.validate(FULL_ROW, JOB_ROW_SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"input": "x", "limits": {"max_step": 1}}, JOB_ROW_SCHEMA)
    jsonschema.validate({"text": "a row that is itself the input"}, JOB_ROW_SCHEMA)
    assert JOB_ROW_SCHEMA["properties"].keys() == ROW_FIELDS
    assert tuple(JOB_ROW_SCHEMA["properties"]["limits"]["properties"]) == LIMIT_FIELDS
    assert "$ref" not in to_json(JOB_ROW_SCHEMA)  # it is put inside the API's own


def test_settings_and_simple_rows_do_not_wait_for_pydantic():
    program = (
        "import sys, fleet.settings, fleet.jobs.chat, fleet.jobs.rows as rows;"
        "rows.parse_row({'id': 1, 'town': 'Oslo'}, rows.RowDefaults(), 1);"
        "assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "row", ["Hi", {"input": "Hi"}, {" INPUT ": "Hi", "Id": None}, {"input": "Hi", "anonymize": False}]
)
def test_defaults_fill_what_a_row_leaves_out_and_privacy_cannot_be_loosened(row):
    defaults = {"target": Target("agent", "a"), "tenant": "acme", "anonymize": True, "workspace": "/w"}
    assert parse(row, **defaults) == Job("7", "Hi", **defaults)


def test_a_fixed_tenant_cannot_be_escaped():
    assert parse({"input": "x", "tenant": "acme"}, tenant="acme").tenant == "acme"
    assert parse({"text": "x", "tenant": "rival"}, tenant="acme").tenant == "acme"
    with pytest.raises(InvalidRow, match=r'"rival".*"acme"'):
        parse({"input": "x", "Tenant": "rival"}, tenant="acme")
    with pytest.raises(Refused, match="cannot name a tenant"):
        RowDefaults(tenant="a|b")


def test_a_row_without_input_is_itself_the_input():
    job = parse({"ID": 12, "text": "Hi", "agent": "Smith", "workspace": "/etc"})
    assert job == Job("12", {"text": "Hi", "agent": "Smith", "workspace": "/etc"})


def test_a_wish_for_privacy_is_heard_even_in_a_row_that_is_all_input():
    assert parse({"text": "Hi", "anonymize": True}).anonymize
    assert parse({"text": "Hi Ada", "pii": ["Ada"]}).pii == ("Ada",)


@pytest.mark.parametrize(
    ("given_id", "text"),
    [
        (0, "0"),
        (7.0, "7"),
        (1.5, "1.5"),
        (10**30, "1" + "0" * 30),
        ("007", "007"),
        ("a/b|c", "a/b|c"),
        ("", "7"),
    ],
)
def test_ids_are_text(given_id, text):
    assert parse({"id": given_id, "input": "x"}).id == text


@pytest.mark.parametrize(
    ("written", "seconds"), [(2, 2), ("90", 90), ("90s", 90), ("1.5M", 90), ("1h 30m", 5400), ("250ms", 0.25)]
)
def test_durations_are_seconds_or_text(written, seconds):
    assert parse({"input": "x", "limits": {"Max Duration": written}}).limits.max_duration_seconds == seconds


def test_lone_surrogates_are_replaced_everywhere_and_nul_is_kept():
    assert parse({"id": "\ud800", "input": "a\udc00\0"}) == Job("\ufffd", "a\ufffd\0")
    job = parse({"input": {"\ud800": ["\udfff"]}, "metadata": "\ud83d"})
    assert (job.input, job.metadata) == ({"\ufffd": ["\ufffd"]}, "\ufffd")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1], "The row is a list"),
        (None, "The row is missing"),
        ({}, "input is empty"),
        ({"id": "a"}, "input is empty"),
        ({"input": " \n"}, "input is empty"),
        ({"input": {}}, "input is empty"),
        ({"id": "a", "agent": "b", "tenant": "c"}, "only settings"),
        ({"inptu": "x", "agent": "b"}, '"inptu" where "input" would be'),
        ({"input": 5}, "input is 5. It must be text or an object"),
        ({"input": "x", "messages": [HELLO]}, 'both "input" and "messages"'),
        ({"input": "x", "Input": "y"}, "given twice"),
        ({"id": 1, "ID": 2, "text": "y"}, "given twice"),
        ({"input": "x", "tennant": "a"}, '"tennant" is not a field of a job. Did you mean "tenant"?'),
        ({"input": "x", "anonymise": True}, 'Did you mean "anonymize"?'),
        ({"input": "x", "colour": "red"}, 'or into "metadata"'),
        ({"input": "x", "max_cost": 1}, 'Move it into "limits"'),
        ({"input": "x", "workspace": "/"}, "cannot set workspace"),
        ({"input": "x", "traceparent": "00"}, "cannot set traceparent"),
        ({"input": "x", "agent": "a", "sequence": "b"}, 'both "agent" and "sequence"'),
        ({"input": "x", "agent": ["a"]}, "agent is a list"),
        ({"input": "x", "session": "a\x1b[2J"}, '"a\\x1b[2J" holds a control character'),
        ({"input": "x", "tenant": "a|b"}, "cannot name a tenant"),
        ({"input": "x", "tenant": ""}, "tenant is empty"),
        ({"input": "x", "id": True}, "id is true"),
        ({"input": "x", "id": "x" * 1025}, "longer than 1,024"),
        ({"input": "x", "anonymize": "yes"}, "true or false"),
        ({"input": "x", "pii": {"name": "Ada"}}, "pii is an object"),
        ({"input": "x", "limits": 3}, "limits is 3"),
        ({"input": "x", "limits": {"max_step": 3}}, 'Did you mean "max_steps"?'),
        ({"input": "x", "limits": {"max_steps": 0}}, "whole number from 1"),
        ({"input": "x", "limits": {"max_steps": True}}, "whole number from 1"),
        ({"input": "x", "limits": {"max_steps": 1.5}}, "whole number from 1"),
        ({"input": "x", "limits": {"max_total_tokens": 10**400}}, "whole number from 1"),
        ({"input": "x", "limits": {"max_cost": -1}}, "number of dollars"),
        ({"input": "x", "limits": {"max_duration": "soon"}}, '"5m"'),
        ({"input": "x", "limits": {"max_duration": "1h30"}}, '"5m"'),
        ({"input": {"n": float("nan")}}, "NaN or infinite"),
        ({"input": {"n": 10**1000}}, "1,000 digits"),
        ({"input": {"day": datetime.date.min}}, "type date"),
        ({"input": {1: "a", "1": "b"}}, "Two keys"),
        ({"messages": []}, "messages is an empty list"),
        ({"messages": [{"role": "robot", "content": "x"}]}, 'messages[0].role is "robot"'),
        ({"messages": [{"role": "user", "contnet": "x"}]}, 'has the field "contnet"'),
        ({"messages": [{"role": "user", "content": " "}]}, "messages[0] is empty"),
        ({"messages": [{"role": "user", "content": [{"type": "file"}]}]}, "messages[0].content[0]"),
        ({"messages": [{**HELLO, "content": [{**PICTURE, "image_url": "file:///a"}]}]}, "http or https"),
        ({"messages": [HELLO, CALLING]}, '"c1" has no result'),
        ({"messages": [HELLO, CALLING, HELLO]}, '"c1" has no result'),
        ({"messages": [{"role": "tool", "tool_call_id": "c1", "content": "x"}]}, "answers no open tool call"),
        ({"messages": [HELLO, {"role": "assistant", "content": "Hi"}]}, "nothing to answer"),
        ({"custom_id": "a", "url": "/v1/embeddings", "body": CHAT}, "Use /v1/chat/completions"),
        ({"custom_id": "a", "method": "GET", "body": CHAT}, '"POST"'),
        ({"custom_id": "a", "method": "POST", "url": "/v1/responses"}, "body is missing"),
        ({"custom_id": "a", "params": {"messages": [HELLO]}}, "params.model is missing"),
        ({"custom_id": "a", "params": {"model": "m"}}, "params.messages is missing"),
        ({"custom_id": "a", "params": CHAT, "request": 1}, "not a field of a batch request"),
    ],
)
def test_a_bad_row_is_told_its_cause(row, message):
    with pytest.raises(InvalidRow, match=re.escape(message)):
        parse(row)


def test_size_and_nesting_are_limited_exactly():
    room = MAX_ROW_BYTES - len('{"input":""}')
    assert len(parse({"input": "x" * room}).input) == room
    assert parse({"input": nested(MAX_NESTING - 1)}).input == nested(MAX_NESTING - 1)
    for text in ("x" * (room + 1), "é" * (room // 2 + 1), "\0" * (room // 6 + 1)):
        with pytest.raises(InvalidRow, match="8 MiB"):
            parse({"input": text})
    with pytest.raises(InvalidRow, match="100 levels"):
        parse({"input": nested(MAX_NESTING)})


def test_a_value_that_holds_itself_or_repeats_its_parts_is_refused():
    cycle = {}
    cycle["input"] = cycle
    with pytest.raises(InvalidRow, match="100 levels"):
        parse(cycle)
    repeats = ["x" * 1000]
    for _ in range(50):
        repeats = [repeats, repeats]
    with pytest.raises(InvalidRow, match="8 MiB"):
        parse({"input": {"a": repeats}})


@pytest.mark.parametrize(
    ("fields", "wire"),
    [
        ({"method": "POST", "url": "/v1/chat/completions", "body": CHAT}, "openai-chat"),
        ({"url": "/v1/responses", "body": {"model": "small", "input": "Hi"}}, "openai-responses"),
        ({"params": {**CHAT, "max_tokens": 9}}, "anthropic"),
    ],
)
def test_a_providers_batch_row_is_kept_as_written(fields, wire):
    body = fields.get("body") or fields["params"]
    assert parse({"custom_id": "r-1", **fields}) == Job("r-1", request=WireRequest(wire, body))


def test_a_conversation_survives_both_directions():
    conversation = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, PICTURE]},
        {**CALLING, "tool_calls": [CALL, {**CALL, "id": "c2"}]},
        {"role": "tool", "tool_call_id": "c2", "content": "two"},
        {"role": "tool", "tool_call_id": "c1", "content": ""},
    ]
    messages = parse({"messages": conversation}).messages
    assert messages == (
        Message("system", (Text("Be brief."),)),
        Message("user", (Text("What is this?"), Image("data:image/png;base64,AAAA", "low"))),
        Message("assistant", (ToolCall("c1", "lookup", '{"n": 1}'), ToolCall("c2", "lookup", '{"n": 1}'))),
        Message("tool", (ToolResult("c2", "lookup", "two"), ToolResult("c1", "lookup", ""))),
    )
    assert chat_form(messages) == conversation


def test_a_reply_copied_from_an_sdk_is_read_and_thinking_is_not_written():
    reply = {"role": "assistant", "content": "Hi", "refusal": None, "audio": None, "annotations": []}
    assert parse_messages([reply]) == (Message("assistant", (Text("Hi"),)),)
    thinking = Message("assistant", (Opaque({"type": "thinking"}), Text("Hi")))
    assert chat_form([thinking]) == [{"role": "assistant", "content": "Hi"}]


WORDS = st.sampled_from(
    [
        *JOB_ROW_SCHEMA["properties"],
        *JOB_ROW_SCHEMA["properties"]["limits"]["properties"],
        *("custom_id", "body", "params", "url", "model", "role", "content", "user", "tool", "\ud800", ""),
    ]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.sampled_from([{}, {"input": "x"}, {"messages": [HELLO]}, {"custom_id": "a", "body": CHAT}]),
    st.dictionaries(WORDS, ANY_JSON, max_size=2),
)
def test_any_row_is_either_a_job_with_one_thing_to_do_or_invalid(base, changes):
    try:
        job = parse(base | changes)
    except InvalidRow as error:
        outcome = str(error)
    else:
        assert [job.input is not None, bool(job.messages), job.request is not None].count(True) == 1
        outcome = to_json([job.id, job.input, job.metadata])
    assert outcome.encode()

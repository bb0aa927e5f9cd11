"""Any transcript becomes a request that the APIs accept, within the tokens that were held for it."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.core.jobs import WireRequest
from fleet.core.messages import Image, Message, Opaque, Text, ToolCall, ToolResult
from fleet.core.values import to_json
from fleet.providers.anthropic_messages import AnthropicMessages
from fleet.providers.openai_chat import OpenAIChat
from fleet.providers.openai_responses import OpenAIResponses
from fleet.providers.tokens import input_bounds, output_cap, unbounded
from fleet.providers.transcript import arrange
from tests.support.provider_calls import LOOKUP, ask
from tests.support.provider_requests import read

WIRES = {
    "anthropic": AnthropicMessages(),
    "openai-responses": OpenAIResponses(),
    "openai-chat": OpenAIChat(None, at_openai=False),
}
words = st.sampled_from(["", " \n", "hi", "\ud800\x00", "日本語" * 200, "{}", '{"a": 1}', "[1]"])
ids = st.sampled_from(["", "a", "b", "f.x:0", "z" * 70])
texts = st.builds(Text, words)
calls = st.builds(ToolCall, ids, ids, words)
results = st.builds(ToolResult, ids, st.just("lookup"), words, st.booleans())
messages = st.one_of(
    st.builds(Message, st.just(role), st.lists(parts, max_size=3).map(tuple))
    for role, parts in [
        ("system", texts),
        ("user", texts | st.just(Image("data:image/png;base64,QUJD"))),
        ("assistant", texts | calls | st.just(Opaque({"type": "thinking"}))),
        ("tool", results),
    ]
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(messages, max_size=8), words, st.booleans())
def test_any_transcript_is_accepted_and_bounded_even_at_one_token_a_byte(transcript, system, has_tools):
    request = replace(ask(system=system, tools=[LOOKUP] * has_tools), messages=transcript)
    most, likely = input_bounds(request)
    for name, wire in WIRES.items():
        arranged = arrange(request, tools_as_text=wire.needs_tools_defined and not has_tools)
        seen = read(name, to_json(wire.write(request, arranged, frozenset())).encode())
        sent = seen.system + "".join(entry.name + entry.text for entry in seen.entries)
        assert len(sent.encode()) <= most
    assert 0 < likely <= most


def test_reasoning_of_unknown_length_is_held_at_the_output_cap():
    thought = Message("assistant", (Opaque({"type": "thinking"}), Text("Hi.")), "local/small")
    assert input_bounds(ask("Hello", thought, max_tokens=9000))[0] > 9000
    assert input_bounds(ask("Hello", replace(thought, origin="other/model"), max_tokens=9000))[0] < 1000


def row(**body):
    return ask(verbatim=WireRequest("openai-chat", body))


def test_a_rows_attachments_are_bounded_by_what_they_can_hold_and_not_by_their_bytes():
    picture = {"type": "image_url", "image_url": {"url": "A" * 3_000_000}}
    assert 40_000 < input_bounds(row(messages=[{"content": [picture]}]))[0] < 60_000
    assert input_bounds(row(messages=[{"content": [{"type": "file", "file": {"file_id": "f"}}]}]))[0] > 10**6
    assert input_bounds(row(previous_response_id="r"))[0] > 10**6
    assert input_bounds(row(messages=[{"content": "é" * 9000}]))[0] > 18_000


def test_a_rows_cap_counts_every_choice():
    assert output_cap(row(max_tokens=10, n=3)) == 30
    assert output_cap(row(max_tokens=None, n="2")) == 2 * 4096
    assert output_cap(replace(row(), max_tokens=0)) == 128_000


def test_a_tool_that_the_provider_runs_is_named_as_unbounded():
    assert unbounded(row(tools=[{"type": "function"}, {"name": "mine"}])) is None
    assert unbounded(row(tools=[{"type": "web_search"}])) == "web_search"
    assert unbounded(row(web_search_options={})) == "web_search_options"


def test_an_absurd_cap_is_held_at_more_than_any_call_uses_and_no_more():
    thought = Message("assistant", (Opaque({"type": "thinking"}), Text("Hi.")), "local/small")
    asked = ask("Hello", thought, max_tokens=2**53)
    assert input_bounds(asked)[0] == output_cap(asked) == 10**8
    assert output_cap(row(max_tokens=10**19)) == output_cap(row(max_tokens=10, n=10**400)) == 10**8

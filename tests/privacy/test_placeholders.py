"""A placeholder that a model respells is restored, and one that it ruins goes no further."""

import asyncio
import html
import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fleet
from fleet.perform.placeholders import NOTICE
from fleet.privacy.detector import Detectors, PrivacySettings
from fleet.privacy.masker import Masker
from fleet.privacy.mentions import PLACEHOLDER
from fleet.privacy.vault import Vault
from fleet.testing import ScriptedModel, call
from tests.support.turns import texts

EMAIL = "ada@example.org"
DETECTORS = Detectors(PrivacySettings())
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)

INSIDE = [
    *(str, str.lower, str.upper, str.title),
    *(lambda p, joint=joint: p.replace("_", joint) for joint in (" ", "-", ": ", "", "\\_", "__", " _ ")),
]
OUTSIDE = [
    *(str, html.escape, quote, lambda p: html.escape(html.escape(p))),
    *(
        lambda p, pair=pair: pair[0] + p[1:-1] + pair[1]
        for pair in [
            *(("", ""), ("<", ""), ("", ">"), ("< ", " >"), ("\\<", "\\>"), ("\\<", ">"), ("<", "/>")),
            *(
                "[]",
                "{}",
                "＜＞",
                "‹›",
                ("{{", "}}"),
                ("\\[", "\\]"),
                ("&#60;", "&#62;"),
                ("&#x3C;", "&#x3E;"),
            ),
            ("\\u003c", "\\u003e"),
        ]
    ),
]
keys = st.integers(0, 10_000).map(lambda number: str(number).encode())
kinds = st.sampled_from(["EMAIL", "PHONE", "NATIONAL_ID", "STAFF_BADGE"])
settings_in_text = st.sampled_from(
    ["{}", "Pay {}.", "to: {}, now", "({})", '"{}"', "a\n{}\nb", "**{}**", "先{}に"]
)


@st.composite
def respellings(draw):
    vault = Vault(draw(keys))
    inside, outside = draw(st.sampled_from(INSIDE)), draw(st.sampled_from(OUTSIDE))
    written = inside(vault.placeholder(draw(kinds), EMAIL))
    assume(not (outside is quote and re.search(r"[\\:]", written)))
    written, setting = outside(written), draw(settings_in_text)
    assume(not (written.startswith("\\<") and not written.endswith("\\>")) or setting[0] in "{Pt")
    return vault, setting.format(written), setting.format(EMAIL)


@st.composite
def corruptions(draw, placeholder):
    kind, digits = PLACEHOLDER.fullmatch(placeholder).groups()
    at, other = draw(st.integers(0, 11)), draw(st.sampled_from("0123456789abcdefOlx "))
    damaged = draw(
        st.sampled_from(
            [
                digits[:at] + digits[at + 1 :],
                digits[:at] + other + digits[at + 1 :],
                digits[:at] + other + digits[at:],
                digits + other,
                digits[: max(at, 6)],
                digits[::-1],
                "0123456789ab",
            ]
        )
    )
    assume(damaged.strip() != digits)
    return draw(st.sampled_from(OUTSIDE))(draw(st.sampled_from([str, str.upper]))(f"<{kind}_{damaged}>"))


def streamed(vault, text, size):
    stream = vault.stream()
    return "".join(stream.feed(text[at : at + size]) for at in range(0, len(text), size)) + stream.flush()


@seeded
@given(respellings(), st.integers(1, 9))
def test_a_respelt_placeholder_is_restored_in_arguments_answers_and_streams(respelling, size):
    vault, written, meant = respelling
    assert vault.restore_json({"to": [written]}) == {"to": [meant]}
    assert json.loads(vault.restore_output(json.dumps({"to": written}))) == {"to": meant}
    assert streamed(vault, written, size) == meant
    assert vault.ruined(written) == []


@seeded
@given(respellings())
def test_a_respelt_placeholder_in_the_input_stays_as_it_is(respelling):
    vault, written, _ = respelling
    masked = asyncio.run(Masker(vault, DETECTORS, "mask").mask(written))
    assert (vault.restore(masked), vault.ruined(masked)) == (written, [])


@seeded
@given(keys, kinds, st.data())
def test_a_corrupted_placeholder_is_noticed_unless_it_was_in_the_input(key, kind, data):
    vault = Vault(key)
    written = data.draw(corruptions(vault.placeholder(kind, EMAIL)))
    assert vault.ruined(written)
    masked = asyncio.run(Masker(vault, DETECTORS, "mask").mask(written))
    moved = Vault(key)
    moved.load(vault.take_new())
    assert (moved.restore(masked), moved.ruined(masked)) == (written, [])


@pytest.mark.parametrize(
    "written",
    [
        "<EMAIL>",
        "<EMAIL_1>",
        "<EMAIL_...>",
        "<NAME_0123456789ab>",
        "email_0123456789ab",
        *("[EMAIL]", "[EMAIL_1]", "{PHONE_2}", "<PERSON.first>", "<KIND_digits>"),
    ],
)
def test_an_invented_placeholder_is_noticed(vault, written):
    assert [found.text for found in vault.ruined(f"Pay {written} now")][:1] == [written]


def test_ordinary_text_is_not_taken_for_a_placeholder(vault):
    vault.placeholder("EMAIL", EMAIL)
    text = (
        "<phone_number>1</phone_number> <ADDRESS>x</ADDRESS> <address> ADDRESS_LINE1 SECRET_KEY2 phone 441234567890 "
        "commit 3f9a1c07b2de, card_1, address_20240101.csv, 550e8400-e29b-41d4-a716-446655440000, a < b > c "
        "row[EMAIL] ${IP_1} f'{PHONE}' [EMAIL](mailto:x) [email]"
    )
    assert (vault.ruined(text), vault.restore(text), streamed(vault, text, 3)) == ([], text, text)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("Ada King", "Ada", "King"),
        ("Dr. Imre van der Haar", "Imre", "van der Haar"),
        ("King, Ada", "Ada", "King"),
        ("Ada King, Jr.", "Ada", "King"),
        ("Ben Okafor", "Ben", "Okafor"),
        ("Ada", "Ada", "Ada"),
    ],
)
def test_a_model_can_use_part_of_a_name(vault, name, first, last):
    whole = vault.placeholder("PERSON", name)[:-1]
    written = f"Hi {whole}.first>, or {whole[1:]}.last."
    assert vault.restore(written) == streamed(vault, written, 1) == f"Hi {first}, or {last}."


def test_a_part_that_a_value_does_not_have_is_ruined(vault):
    assert vault.ruined(vault.placeholder("PERSON", "Ada King")[:-1] + ".middle>")
    assert vault.ruined(vault.placeholder("EMAIL", EMAIL)[:-1] + ".first>")


async def test_a_part_outside_the_brackets_is_ruined_unless_the_input_had_it_so(vault, masker):
    assert vault.ruined(vault.placeholder("PERSON", "Ada King") + ".first")
    masked = await masker.mask("ask Ada King.first of all")
    assert (vault.restore(masked), vault.ruined(masked)) == ("ask Ada King.first of all", [])


@pytest.mark.parametrize(
    ("kind", "one", "same", "other"),
    [
        ("EMAIL", EMAIL, "Ada@Example.ORG", "a-da@example.org"),
        ("PHONE", "+44 (0)20 7946 0958", "020-7946-0958", "+33 20 7946 0958"),
        ("PHONE", "(415) 555-0134", "+14155550134", "(515) 555-0134"),
        ("PERSON", "José O’Núñez", "JOSE O'NUNEZ", "José"),
        ("IBAN", "GB82 WEST 1234 5698 7654 32", "gb82west12345698765432", "GB82 WEST 1234 5698 7654 33"),
        ("IP", "FE80::1", "fe80::1", "fe80::11"),
    ],
)
def test_spellings_of_one_value_share_eight_digits_and_each_restores_as_written(
    vault, kind, one, same, other
):
    hidden = [vault.placeholder(kind, value) for value in (one, same, other)]
    assert hidden[0][:-5] == hidden[1][:-5] != hidden[2][:-5]
    assert list(map(vault.restore, hidden)) == [one, same, other]


def test_any_number_of_spellings_restore(vault):
    spellings = [
        "".join(c.upper() if n >> i & 1 else c for i, c in enumerate("abcdefghijkl")) for n in range(4096)
    ]
    assert [vault.restore(vault.placeholder("PERSON", name)) for name in spellings] == spellings


async def test_a_vault_that_the_first_release_wrote_still_restores_and_hides(vault, masker):
    stored = json.loads(Path(__file__).with_name("vault_2ac304c.json").read_text())
    vault.load(stored["entries"])
    assert vault.restore(stored["masked"]) == stored["text"]
    assert await masker.mask(stored["text"]) == stored["masked"]
    assert "King" not in await masker.mask("King rang")


def paying(*replies, restore=True, **options):
    """A runner whose model's replies are functions of the first placeholder that it was given."""
    paid = []

    @fleet.tool(restore=restore)
    def pay(to: str) -> str:
        paid.append(to)
        return "Paid."

    def reply(write):
        return lambda request: write(PLACEHOLDER.search(json.dumps(request.messages))[0])

    model = ScriptedModel(*map(reply, replies))
    return fleet.AgentRunner(model, tools=[pay], anonymize=True, rules=[], **options), model, paid


async def test_a_ruined_placeholder_stops_the_call_each_time_and_the_model_can_mend_it():
    def ruin(p):
        return call("pay", to=p[:-2] + ">")

    runner, model, paid = paying(ruin, ruin, lambda p: call("pay", to=p[1:-1].lower()), html.escape)
    result = await runner.arun_turn(f"Pay {EMAIL}")
    assert (paid, result.final_text, result.tool_errors, result.warnings) == ([EMAIL], EMAIL, 2, ())
    assert "Copy the placeholder exactly" in texts(result, "tool")[0]
    assert NOTICE in repr(model.requests[0]).replace("\\'", "'")


@pytest.mark.parametrize("ruined_by", ["the parent", "the subagent"])
async def test_delegation_does_not_make_a_ruined_placeholder_pass_for_input(ruined_by):
    ruined = "<EMAIL_0123456789ab>"

    def delegate(p):
        return call("subagent", agent="clerk", task=f"Check {ruined if ruined_by == 'the parent' else p}")

    child = [lambda p: f"It is {ruined}."] if ruined_by == "the subagent" else []
    replies = delegate, *child, lambda p: call("pay", to=ruined), lambda p: "Done."
    runner, model, paid = paying(*replies, subagents=[fleet.Agent("clerk")])
    result = await runner.arun_turn(f"Pay {EMAIL}")
    assert (paid, result.final_text, result.tool_errors) == ([], "Done.", 2)
    assert "placeholder" in texts(result, "tool")[0] and EMAIL not in repr(model.requests)


async def test_nobody_is_asked_to_approve_a_ruined_placeholder():
    replies = lambda p: call("pay", to="<EMAIL_0123456789ab>"), lambda p: call("pay", to=quote(p))
    runner, _, _ = paying(*replies, approval_for=["pay"])
    assert (await runner.arun_turn(f"Pay {EMAIL}")).waiting.arguments == {"to": EMAIL}


async def test_a_tool_that_takes_placeholders_gets_them_as_they_were_given():
    runner, _, paid = paying(lambda p: call("pay", to=html.escape(p).lower()), str, restore=False)
    await runner.arun_turn(f"Pay {EMAIL}")
    assert PLACEHOLDER.fullmatch(paid[0])


async def test_a_lookalike_in_the_input_or_the_system_prompt_reaches_the_tool():
    runner, _, paid = paying(lambda p: call("pay", to=f"{p} <PHONE_1>"), str, system_prompt="Use <PHONE_1>.")
    result = await runner.arun_turn("Pay <EMAIL_0123456789ab>")
    assert (paid, result.warnings) == (["<EMAIL_0123456789ab> <PHONE_1>"], ())


async def test_an_output_with_a_ruined_placeholder_has_a_warning_even_if_feedback_quoted_it():
    def answer(text):
        return lambda p: json.dumps({"to": text})

    schema = {"properties": {"to": {"maxLength": 21}}}
    runner, _, _ = paying(
        answer("<EMAIL_0123456789ab> and more"), answer("<EMAIL_0123456789ab>"), output_schema=schema
    )
    result = await runner.arun_turn(f"Pay {EMAIL}")
    assert result.ok and "<EMAIL_0123456789ab>" in result.warnings[0]

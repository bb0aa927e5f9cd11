"""A value is hidden however it is ordinarily written, and no more than that is."""

import asyncio
import threading
import unicodedata

import pytest

import fleet
from fleet.errors import Refused
from fleet.privacy.allowed import Allow
from fleet.privacy.detections import GUESS
from fleet.privacy.detector import Detectors, PrivacySettings
from fleet.privacy.masker import Masker
from fleet.privacy.mentions import PLACEHOLDER
from fleet.privacy.vault import Vault
from fleet.testing import ScriptedModel

NO_DETECTORS = Detectors(PrivacySettings(detectors=()))


def blanked(masked):
    return PLACEHOLDER.sub("#", masked)


@pytest.mark.parametrize(
    ("declared", "text", "expected"),
    [
        ("Tavish McQuell", "Tavish is upset. McQuell paid. ask mcquell", "# is upset. # paid. ask #"),
        ("TAVISH MCQUELL", "Tavish's bill, for Tavish\n  McQuell", "#'s bill, for #"),
        ("tavish mcquell", "MCQUELL, Tavish", "#, #"),
        ("Imre van der Haar", "Imre, Van der Haar and Haar took der van", "#, # and # took der van"),
        ("José Núñez", "Jose Nunez; NUNEZ", "#; #"),
        ("José Núñez", unicodedata.normalize("NFD", "é José Núñez, José."), "e\u0301 #, #."),
        ("Jose Nunez", "José Núñez", "#"),
        ("Jürgen Weiß", "Juergen Weiss, JURGEN", "#, #"),
        ("Łukasz Sørensen", "Lukasz Sorensen", "#"),
        ("Siobhan O'Rourke", "O’Rourke or ORourke", "# or #"),
        ("Anne-Marie Okafor-Quill", "Anne Marie; Okafor", "#; #"),
        ("Tavish Carpenter", "the carpenter paid Carpenter", "the carpenter paid #"),
        ("Tavish McQuell", "@TavishMcQuell and the McQuells", "@# and the #"),
        ("Li Wu", "Wu rang", "# rang"),
        ("Dr. Ada Okafor Jr.", "Dr Okafor, Jr", "Dr #, Jr"),
        (
            "Will Brown",
            "Will you send the brown one? Brown will pay. Ask Will.",
            "Will you send the brown one? # will pay. Ask #.",
        ),
        ("the Blue folder of Ada", "Blue folder", "Blue folder"),
        ("+44 20 7946 0958", "020 7946 0958, (020) 7946-0958, 02079460958, 0044 2079460958", "#, #, #, #"),
        ("+1 415 555 0134", "(415) 555-0134 or 415.555.0134, not 94155550134", "# or #, not 94155550134"),
        ("06 12 34 56 78", "+33 6 12 34 56 78", "+33 #"),
        ("GB82WEST12345698765432", "gb82 west 1234 5698 7654 32", "#"),
    ],
)
async def test_a_declared_value_is_hidden_in_its_spellings_and_parts(vault, declared, text, expected):
    masked = await Masker(vault, NO_DETECTORS, "mask", [declared]).mask(text)
    assert (blanked(masked), vault.restore(masked)) == (expected, text)


async def test_a_part_that_was_hidden_does_not_take_the_ordinary_word_with_it(vault):
    masker = Masker(vault, NO_DETECTORS, "mask", ["Ada Brown"])
    assert [blanked(await masker.mask(text)) for text in ("Brown", "brown")] == ["#", "brown"]


async def test_a_guess_is_hidden_whole_and_spreads_only_once_it_is_confirmed(vault):
    vault.placeholder("PERSON" + GUESS, "Quill Okafor")
    moved = Vault(b"the key of one tree")
    moved.load(vault.take_new())
    masker, text = Masker(moved, NO_DETECTORS, "mask"), "Quill Okafor, Okafor, quill okafor"
    assert blanked(await masker.mask(text)) == "#, Okafor, quill okafor"
    moved.placeholder("PERSON", "Quill Okafor")
    assert blanked(await masker.mask(text)) == "#, #, #"


@pytest.mark.parametrize(
    ("allow", "text", "expected"),
    [
        (Allow(values=("help@acme.com",)), "HELP@acme.com, my.help@acme.com", "HELP@acme.com, #"),
        (Allow(values=("+44 20 7946 0958",)), "call 020 7946 0958", "call 020 7946 0958"),
        (Allow(values=("Okafor Ltd",)), "Dear Ada Okafor, of Okafor Ltd", "Dear #, of Okafor Ltd"),
        (Allow(patterns=(r".*@acme\.com",)), "a@acme.com.evil.org b@acme.com", "# b@acme.com"),
        (Allow(kinds=("ip",)), "from 203.0.113.9 by a@example.org", "from 203.0.113.9 by #"),
        (Allow(values=("zorblat",), kinds=("EMAIL",)), "zorblat", "#"),
    ],
)
async def test_what_is_allowed_is_left_alone_unless_the_job_declares_it(vault, allow, text, expected):
    masker = Masker(vault, Detectors(PrivacySettings(allow=allow)), "mask", ["zorblat"])
    assert blanked(await masker.mask(text)) == expected


async def test_a_runner_takes_what_to_allow_and_refuses_what_it_cannot_use():
    model = ScriptedModel("Done.")
    runner = fleet.AgentRunner(model, anonymize=True, privacy={"allow": {"values": "help@acme.com"}})
    await runner.arun_turn("help@acme.com ada@example.org")
    assert "help@acme.com <EMAIL_" in repr(model.requests)
    for allow, named in (({"patterns": ["("]}, "regular expression"), ({"kinds": ["MAIL"]}, "EMAIL")):
        with pytest.raises(Refused, match=named):
            await fleet.AgentRunner(model, privacy={"allow": allow}).arun_turn("Hi")


async def test_one_tenants_large_texts_do_not_keep_another_waiting():
    release, scanning = threading.Event(), []

    def slow(text):
        if text.startswith("large"):
            scanning.append(text)
            release.wait(30)
        return []

    def mask(tenant, text):
        detectors = Detectors(PrivacySettings(detectors=("slow",)), {"slow": slow})
        return Masker(Vault(b"key"), detectors, "mask", tenant=tenant).mask(text)

    flood = asyncio.gather(*(mask("busy", "large " * 6000) for _ in range(10)))
    try:
        while not scanning:
            await asyncio.sleep(0.001)
        assert await mask("other", "other " * 6000) and await mask("busy", "small")
        assert len(scanning) == 1
    finally:
        release.set()
        await flood

"""Whatever is masked comes back exactly, and JSON stays JSON in both directions."""

import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.privacy.detector import Detectors, PrivacySettings
from fleet.privacy.masker import Masker
from fleet.privacy.vault import Vault

KEY = b"the key of one tree"
EMAIL, CARD = "ada@example.com", 4111111111111111
KNOWN = ['José "Pepe" Núñez', "12 Elm\nLeeds", "nancy", "90210555", "田中"]
DETECTORS = Detectors(PrivacySettings(), {})
ECHOES = [Vault(KEY).placeholder("EMAIL", EMAIL), Vault(KEY).placeholder("CARD", str(CARD), "number")]

seeded = settings(derandomize=True, max_examples=250, deadline=None, database=None)
fragments = st.sampled_from(
    [
        *(
            EMAIL,
            str(CARD),
            "ada\\u0040example.com",
            'Jos\\u00e9 \\"Pepe\\" N\\u00fa\\u00f1ez',
            *KNOWN,
            *ECHOES,
        ),
        *("Dear Ada", "+44 20 7946 0958", "<EMAIL_0123456789ab>", "<EMAIL_", f'"n": {CARD}}}', f"[{CARD}]"),
        *(f'\\"n\\": {CARD}}}', "İ", "\ud83d", *'<>"\\ \n\0,:[]{}', "\\n", '\\"'),
    ]
)
texts = st.lists(fragments | st.text(max_size=4), max_size=14).map("".join)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([CARD, -CARD, 90210555, CARD + 0.0]) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts | st.just("phone"), inner, max_size=3),
    max_leaves=6,
)


def masked_and_moved(method, content):
    """The masked content, and the vault as another worker would load it."""
    vault, moved = Vault(KEY), Vault(KEY)
    masked = asyncio.run(method(Masker(vault, DETECTORS, "mask", KNOWN), content))
    moved.load(vault.take_new())
    return masked, moved


@seeded
@given(texts, st.lists(st.integers(0, 30), max_size=30))
def test_any_text_is_restored_exactly_however_it_is_chunked(text, sizes):
    masked, vault = masked_and_moved(Masker.mask, text)
    assert EMAIL not in masked
    assert vault.restore(masked) == text
    for chunk_sizes in (sizes, [1] * len(masked)):
        stream, restored, position = vault.stream(), "", 0
        for size in chunk_sizes:
            restored += stream.feed(masked[position : position + size])
            position += size
        assert restored + stream.feed(masked[position:]) + stream.flush() == text


@seeded
@given(documents)
def test_any_document_is_restored_exactly(document):
    masked, vault = masked_and_moved(Masker.mask_json, document)
    assert EMAIL not in json.dumps(masked)
    assert vault.restore_json(masked) == document


@seeded
@given(documents, st.booleans(), st.sampled_from([None, 2]), st.booleans())
def test_json_text_stays_valid_when_masked(document, ascii_only, indent, nested):
    text = json.dumps({"data": document}, ensure_ascii=ascii_only, indent=indent)
    text = json.dumps({"body": text}) if nested else text
    masked, vault = masked_and_moved(Masker.mask, text)
    outer = json.loads(masked)
    assert list(json.loads(outer["body"]) if nested else outer) == ["data"]
    assert vault.restore(masked) == text

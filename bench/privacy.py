"""Measures the detectors: what they hide, what they hide by mistake, and how fast.

    python -m bench.privacy LABELLED.jsonl... [--half even|odd] [--ner [MODEL]] [--accuracy-only]

Each line of a file has `full_text` and `spans`, as in the data sets of microsoft/presidio-research.
A span is hidden when none of its words survives masking. Collateral is the share of words outside every span
that were masked. Times are the process's CPU time.
"""

import argparse
import asyncio
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

from bench import logs
from fleet.core.values import Json
from fleet.privacy.detector import Detectors, PrivacySettings
from fleet.privacy.masker import Masker
from fleet.privacy.mentions import PLACEHOLDER
from fleet.privacy.vault import Vault

WORD = re.compile(r"[^\W_]{2,}")
STRUCTURED = ("CREDIT_CARD", "PHONE_NUMBER", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS")
LOGGED_IP = re.compile(r"203\.0\.113\.[0-9]+")
HALVES = {None: slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}
MIB = 1 << 20
ORDER_SENTENCES = (
    "{}",
    "Where is order {}?",
    "I still have not received {}, can you check?",
    "Please call me about order #{}.",
    "I paid by card for {} last week.",
    "Ma commande {} est en retard.",
    '{{"id": {}, "status": "shipped"}}',
)
PROSE = (
    "The parcel left our warehouse on Tuesday and should have reached you within 3 days. I am sorry that it "
    "did not. We have asked the carrier to look for it, and if nothing turns up by 14 March we will "
    "send another or refund the $42.50 that you paid, whichever you prefer. One more thing: the warranty "
    "covers repairs for two years, so keep the receipt somewhere safe.\n\n"
)
PERSONAL = "Hi, my name is Ada King. Write to ada.king@example.com or call 415-555-0134. " + PROSE[:223]
RESULT = {
    "order_id": "48151623",
    "status": "shipped",
    "placed": "2025-03-04T10:15:00Z",
    "items": [{"sku": "KB-2210", "title": "Wireless keyboard", "quantity": 1, "price": 42.5}],
    "carrier": "Royal Mail",
    "note": "Left the warehouse on Tuesday, and expected to arrive within three working days.",
}


def masker(detectors: Detectors, vault: Vault | None = None) -> Masker:
    return Masker(vault or Vault(b"benchmark"), detectors, "mask")


async def hidden_positions(detectors: Detectors, text: str) -> set[int]:
    """Which characters of the text are missing from what a model would be sent."""
    vault = Vault(b"benchmark")
    masked = await masker(detectors, vault).mask(text)
    if vault.restore(masked) != text:
        raise SystemExit(f"Restoring did not give back {text!r}")
    values, hidden, shift = vault.entries(), set[int](), 0
    for match in PLACEHOLDER.finditer(masked):
        start, length = match.start() + shift, len(values[match[0]])
        hidden.update(range(start, start + length))
        shift += length - len(match[0])
    return hidden


async def accuracy(detectors: Detectors, records: list[Json]) -> None:
    spans, found = Counter[str](), Counter[str]()
    outside = collateral = 0
    for record in records:
        text, labelled = record["full_text"], set[int]()
        hidden = await hidden_positions(detectors, text)
        for span in record["spans"]:
            start, end, label = span["start_position"], span["end_position"], span["entity_type"]
            labelled.update(range(start, end))
            spans[label] += 1
            found[label] += all(
                hidden.issuperset(range(*word.span())) for word in WORD.finditer(text, start, end)
            )
        for word in WORD.finditer(text):
            if labelled.isdisjoint(range(*word.span())):
                outside += 1
                collateral += not hidden.isdisjoint(range(*word.span()))
    together = "Cards, phones, emails, IBANs, SSNs and IPs"
    spans[together], found[together] = (
        sum(counts[label] for label in STRUCTURED) for counts in (spans, found)
    )
    for label, count in sorted((+spans).items()):
        print(f"{label:44}{found[label]:5} of {count:4}  {found[label] / count:.3f}")
    print(f"{'Collateral':44}{collateral:5} of {outside:4}  {collateral / outside:.4f}")


async def rate(detectors: Detectors, texts: list[str]) -> None:
    rounds = range(1 if "ner" in detectors.names else 5)
    spent = min([sum([await seconds(detectors, text) for text in texts]) for _ in rounds])
    size = sum(len(text.encode()) for text in texts)
    print(f"Masking as {len(texts)} text(s), a vault for each: {size / spent / 1000:,.1f} kB/s")


async def log_words(detectors: Detectors, count: int) -> None:
    """The share of a log's words that are masked, IP addresses aside."""
    for name, template in logs.FORMATS.items():
        text = "\n".join(logs.lines(template, count))
        hidden = await hidden_positions(detectors, text)
        others = list(WORD.finditer(LOGGED_IP.sub(lambda address: " " * len(address[0]), text)))
        lost = sum(not hidden.isdisjoint(range(*word.span())) for word in others)
        print(f"{name + ' log':44}{lost:5} of {len(others):4}  {lost / len(others):.4f}")


async def order_numbers(detectors: Detectors) -> None:
    chance, count, masked = random.Random(1), 14_000, 0
    for index in range(count):
        digits = "".join(chance.choices("0123456789", k=chance.randint(6, 11)))
        masked += bool(await detectors.find(ORDER_SENTENCES[index % len(ORDER_SENTENCES)].format(digits)))
    print(f"Order numbers of 6 to 11 digits masked: {masked} of {count}")


async def seconds(detectors: Detectors, text: str, vault: Vault | None = None) -> float:
    began = time.process_time()
    await masker(detectors, vault).mask(text)
    return time.process_time() - began


async def speed(detectors: Detectors) -> None:
    prose = PROSE * (2 * MIB // len(PROSE))
    large = Vault(b"benchmark")
    for number in range(50_000):
        large.placeholder("EMAIL", f"customer{number}@example.com")
    print(f"Indexing a vault of 50,000 values: {await seconds(detectors, 'x', large):.2f} s")
    for name, vault in (("an empty vault", None), ("50,000 values in the vault", large)):
        best = min([await seconds(detectors, prose, vault) for _ in range(3)])
        print(f"Prose, {name}: {len(prose) / best / 1e6:.1f} MB/s")
    for name, content in (
        ("message", PROSE[:300]),
        ("message with a name, an email and a phone", PERSONAL),
        ("JSON result as text", json.dumps(RESULT)),
        ("JSON result, parsed", RESULT),
    ):
        one, rounds = masker(detectors), []
        for _ in range(5):
            began = time.process_time()
            for _ in range(200):
                await (one.mask(content) if isinstance(content, str) else one.mask_json(content))
            rounds.append((time.process_time() - began) / 200)
        print(f"A 300-byte {name}: {min(rounds) * 1e6:.0f} microseconds")


async def linearity(detectors: Detectors) -> None:
    for unit in ("7", ".", "@", "1.", "1 ", "a@", "a.", "\\"):
        small, large = [await seconds(detectors, unit * (size // len(unit))) for size in (MIB, 8 * MIB)]
        print(f"{unit!r:5} repeated: 1 MiB {small:.2f} s, 8 MiB {large:.2f} s, ratio {large / small:.1f}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labelled", type=Path, nargs="*")
    parser.add_argument("--half", choices=("even", "odd"), help="only these records, counted from 0")
    parser.add_argument("--ner", nargs="?", const="", metavar="MODEL", help="add `ner`")
    parser.add_argument("--accuracy-only", action="store_true", help="leave out the logs and large inputs")
    arguments = parser.parse_args()
    names = ("patterns",) if arguments.ner is None else ("patterns", "ner")
    detectors = Detectors(PrivacySettings(names, ner_model=arguments.ner or None))
    await detectors.find("Word lists and a model load on first use.")
    for path in arguments.labelled:
        print(path.name)
        records = [json.loads(line) for line in path.read_bytes().splitlines()][HALVES[arguments.half]]
        await rate(detectors, [record["full_text"] for record in records])
        if arguments.ner is None:
            await rate(detectors, ["\n".join(record["full_text"] for record in records)])
        await accuracy(detectors, records)
    if arguments.accuracy_only:
        return
    await log_words(detectors, 500 if arguments.ner is None else 30)
    if arguments.ner is None:
        await order_numbers(detectors)
        await speed(detectors)
        await linearity(detectors)


if __name__ == "__main__":
    asyncio.run(main())

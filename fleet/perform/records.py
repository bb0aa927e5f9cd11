"""One call's use of its tenant's records.

A record holds real values, and notes which of them its writer's vault knew. A later run may lack the cue or the
`pii` list that found them, so reading a record enters them in the reader's vault, where masking finds them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from fleet.core.json_text import parse_json
from fleet.core.records import VERSIONS_KEPT, Record, StoredRecord, texts_in, words_in
from fleet.core.values import Json, described, to_json, well_formed
from fleet.errors import Conflict, NotFound, Refused
from fleet.perform.context import Context, hides
from fleet.privacy.detections import BETWEEN_TEXTS
from fleet.privacy.spellings import Plain
from fleet.toolkit.results import as_json

MAX_VALUE_BYTES = 32_000
MAX_KEY_CHARACTERS = 200
MAX_LINKS = 100
MAX_FOUND = 100
MAX_QUERY_WORDS = 64


class CallsRecords:
    def __init__(self, context: Context, call: str) -> None:
        """`call` is the same on every try, so that a write which is made again is recognised."""
        self._context, self._call, self._store = context, call, context.host.records
        self._written: Counter[str] = Counter()
        self._has_read_personal = False

    async def get(self, key: str, version: int | None) -> Record | None:
        stored = await self._read(_name("key", key), _whole_number("version", version, 1))
        return stored.record if stored else None

    async def put(
        self, key: str, value: Json, expected_version: int | None, related: Sequence[str]
    ) -> Record:
        value, expected = _storable(value), _whole_number("expected_version", expected_version, 0)
        others = await self._existing([related] if isinstance(related, str) else related)

        def changed(record: Record) -> Record:
            if expected not in (None, record.version):
                state = f"is at version {record.version}" if record.version else "does not exist"
                raise Conflict(f"Version {expected} was expected, and the record {state}. Read it again.")
            return _linked(replace(record, value=value), "related", others)

        return await self._write(_name("key", key), ["put", value, expected, others], changed)

    async def link(self, key: str, to: str, relation: str) -> Record:
        [other], relation = await self._existing([to]), _name("relation", relation)

        def changed(record: Record) -> Record | None:
            if not record.version:
                raise NotFound(f"There is no record {record.key!r} to link from. Put it first.")
            return None if other in record.links.get(relation, ()) else _linked(record, relation, [other])

        return await self._write(_name("key", key), ["link", other, relation], changed)

    async def search(self, text: str, limit: int) -> list[Record]:
        words = words_in(text)
        if len(words) > MAX_QUERY_WORDS:
            raise Refused(f"A search has at most {MAX_QUERY_WORDS} different words. Keep the telling ones.")
        if not (type(limit) is int and 1 <= limit <= MAX_FOUND):
            raise Refused(f"A search's limit is a whole number from 1 to {MAX_FOUND}.")
        found: list[Record] = []
        async for stored in self._store.search(words):
            if self._may_see(stored):
                found.append(await self._enter_in_vault(stored))
            if len(found) == limit:
                break
        return found

    async def delete(self, key: str) -> bool:
        key = _name("key", key)
        exists = await self._read(key) is not None
        if exists:
            await self._store.delete(key)
        return exists

    async def redacted_if_needed(self, result: Json) -> Json:
        """The call's result. A run that masks nothing is still not shown what a record's writer masked."""
        if self._has_read_personal and not hides(self._context.run.privacy):
            return await self._context.mask(result, "redact")
        return result

    async def _write(self, key: str, change: Json, changed: Callable[[Record], Record | None]) -> Record:
        """Optimistic: if another write comes between the reading and the writing, it begins again."""
        context, run = self._context, self._context.run
        write = context.host.digest(to_json([self._call, key, self._written[key], change]).encode())
        while True:
            stored = await self._read(key) or StoredRecord(Record(key, None, 0, "", 0), ())
            before = stored.record
            if write in stored.writes:
                self._written[key] += 1
                return await self.get(key, before.version - stored.writes.index(write)) or before
            if (record := changed(before)) is None:
                return before
            record = replace(record, version=before.version + 1, run_id=run.id, at_ms=context.host.now_ms())
            writes = (write, *stored.writes)[:VERSIONS_KEPT]
            new = StoredRecord(record, writes, await self._personal_in(record), run.job.classification)
            if await self._store.append(new, context.project.catalog.config.max_records):
                self._written[key] += 1
                return record

    async def _read(self, key: str, version: int | None = None) -> StoredRecord | None:
        stored = await self._store.read(key, version)
        if stored and not self._may_see(stored):
            raise Refused(
                f"That record is only for jobs classified {stored.classification}. Use another key."
            )
        if stored:
            await self._enter_in_vault(stored)
        return stored

    def _may_see(self, stored: StoredRecord) -> bool:
        """Or its content could reach a provider that its writer's classification rules out."""
        return stored.classification in (None, self._context.run.job.classification)

    async def _enter_in_vault(self, stored: StoredRecord) -> Record:
        if stored.personal:
            self._has_read_personal, vault = True, await self._context.host.vault()
            for text, kind in stored.personal.items():
                vault.placeholder(kind, text)
        return stored.record

    async def _personal_in(self, record: Record) -> dict[str, str]:
        run, vault = self._context.run, await self._context.host.vault()
        for declared in filter(str.strip, run.job.pii):  # a tool can store one that no model has met
            vault.placeholder("PII", declared)
        text = BETWEEN_TEXTS.join(texts_in([record.key, record.value, record.links]))
        return {text[start:end]: kind for start, end, kind in vault.find(Plain(text))} if vault.size else {}

    async def _existing(self, keys: Sequence[str]) -> list[str]:
        _check_link_count(len(keys))
        names = [_name("key", key) for key in keys]
        for name in names:
            if await self._read(name) is None:
                raise NotFound(f"There is no record {name!r} to link to. Put it first.")
        return names


def _linked(record: Record, relation: str, others: Sequence[str]) -> Record:
    keys = tuple(dict.fromkeys([*record.links.get(relation, ()), *others]))
    links = record.links | ({relation: keys} if keys else {})
    _check_link_count(sum(map(len, links.values())))
    return replace(record, links=links)


def _check_link_count(links: int) -> None:
    if links > MAX_LINKS:
        raise Refused(f"A record has at most {MAX_LINKS} links. Link from the other records.")


def _name(what: str, text: object) -> str:
    if not (isinstance(text, str) and text.strip() and len(text) <= MAX_KEY_CHARACTERS):
        raise Refused(f"A record's {what} is text of 1 to {MAX_KEY_CHARACTERS} characters.")
    return well_formed(text)


def _whole_number(what: str, number: object, least: int) -> int | None:
    if number is None or (type(number) is int and number >= least):
        return number
    raise Refused(f"{what} is {described(number)}. It must be a whole number from {least} up.")


def _storable(value: object) -> Json:
    try:
        text = to_json(as_json(value))
        if (size := len(text.encode())) <= MAX_VALUE_BYTES:
            return parse_json(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise Refused(f"A record's value must be JSON: {error}") from None
    raise Refused(
        f"The value has {size:,} bytes, and a record holds {MAX_VALUE_BYTES:,}. Split it into several."
    )

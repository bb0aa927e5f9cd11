"""A batch's rows, checked and encoded, waiting in a nameless file until the whole of it has passed.

A row's identity is a digest of its content, and for a row without an id, of how many like it came
before. Its run's id follows from that, so submitting a file again finds the same runs.
"""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from fleet.batch.reading import Row
from fleet.batch.rows import RowDefaults
from fleet.client.submitting import RUN_ID_BYTES, arrival_of
from fleet.client.targets import Resolved
from fleet.core.events import Entry, Finished, Submitted
from fleet.core.jobs import DEFAULT_TENANT, Job, Result
from fleet.core.values import to_json
from fleet.store.codec import serialise
from fleet.store.connection import Store
from fleet.store.submissions import Arrival, NewRun

_CHUNK_ROWS, _CHUNK_BYTES = 250, 1_000_000  # which Redis takes in a few milliseconds


class Spool:
    def __init__(self, store: Store, defaults: RowDefaults) -> None:
        self.rows = self.payload_bytes = 0
        self.by_tenant: Counter[str] = Counter()
        self._store, self._defaults, self._now_ms = store, defaults, store.about_now_ms()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._chunk: list[tuple[bytes, Arrival, tuple[bytes, ...]]] = []
        self._arrivals: dict[tuple[str, str | None, str, bool], Arrival] = {}  # those in the chunk
        self._chunk_bytes = 0
        self._occurrences: dict[int, int] = {}
        self._fingerprints: dict[str, str] = {}

    def close(self) -> None:
        self._file.close()

    def fingerprint(self, resolved: Resolved) -> str:
        """Stands for the definition, and for the options that change what every row does."""
        if resolved.key not in self._fingerprints:
            options = to_json([resolved.hash, self._defaults.anonymize, self._defaults.workspace])
            self._fingerprints[resolved.key] = self._store.digest("fingerprint", options.encode(), 5).hex()
        return self._fingerprints[resolved.key]

    def add(self, row: Row, job: Job, resolved: Resolved) -> None:
        store, fields = self._store, serialise(job)
        content = fields
        if self._defaults.anonymize or self._defaults.workspace:
            content = serialise(replace(job, anonymize=bool(job.pii), workspace=None))
        identity = store.digest("row", content if row.named else content.partition(b",")[2])
        if not row.named:
            key = int.from_bytes(identity)
            self._occurrences[key] = occurrence = self._occurrences.get(key, 0) + 1
            identity += b"%d" % occurrence
        # The same bytes as encoding a Submitted would give, without serialising the job twice.
        event = b'{"job":%b,"definition":"%b"}' % (fields, resolved.hash.encode())
        self.by_tenant[job.tenant] += 1
        entry = store.codec.wrap_event("Submitted", self._now_ms, None, event)
        self._append(identity, self._arrival(job, resolved, named=row.named), entry)

    def add_invalid(self, row: Row, fault: str) -> None:
        """A row that cannot run still has a run, born failed, so that rows in always equal rows out."""
        codec, error = self._store.codec, f"Line {row.line}: {fault}"
        given = row.job.input if row.job else row.raw
        job = Job(row.id, given, tenant=self._defaults.tenant or DEFAULT_TENANT)
        identity = self._store.digest("invalid", b"%d %b %b" % (row.number, error.encode(), serialise(job)))
        first = Entry(Submitted(job, ""), self._now_ms)
        last = Entry(Finished(Result(row.id, None, "failed", "invalid_job", error=error)), self._now_ms, 0)
        self._append(identity, Arrival(job.tenant, "", invalid=True), *map(codec.encode_entry, (first, last)))

    def chunks(self, salt: str) -> Iterator[list[NewRun]]:
        self._write_chunk()
        end, prefix = self._file.seek(0, 2), salt.encode()
        self._file.seek(0)
        while self._file.tell() < end:
            yield [
                NewRun(self._store.digest("run", prefix + identity, RUN_ID_BYTES).hex(), arrival, entries)
                for identity, arrival, entries in pickle.load(self._file)
            ]

    def _arrival(self, job: Job, resolved: Resolved, *, named: bool) -> Arrival:
        case = job.tenant, job.session, resolved.key, named
        if case not in self._arrivals:
            arrival = arrival_of(self._store, job, resolved)
            self._arrivals[case] = arrival._replace(definition=self.fingerprint(resolved), numbered=not named)
        return self._arrivals[case]

    def _append(self, identity: bytes, arrival: Arrival, *entries: bytes) -> None:
        self._chunk.append((identity, arrival, entries))
        self.rows += 1
        self.payload_bytes += len(entries[0])
        self._chunk_bytes += len(entries[0])
        if len(self._chunk) >= _CHUNK_ROWS or self._chunk_bytes >= _CHUNK_BYTES:
            self._write_chunk()

    def _write_chunk(self) -> None:
        if self._chunk:
            pickle.dump(self._chunk, self._file)
            self._chunk, self._arrivals, self._chunk_bytes = [], {}, 0

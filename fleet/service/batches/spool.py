"""A batch's checked rows, waiting sealed in a nameless file until the whole of it has passed.

A row's identity is a digest of its content, and for a row without an id, of how many like it came
before. Its run's id follows from that, so submitting a file again finds the same runs. All that can
wait is done as the rows are read back, because Redis is then at work on the chunk before.
"""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import TypeAlias

from fleet.core.events import Finished
from fleet.core.jobs import DEFAULT_TENANT, Job, Result
from fleet.core.pricing import USUAL
from fleet.core.values import to_json
from fleet.files.reading import Row
from fleet.jobs.rows import RowDefaults
from fleet.service.submitting.one_job import RUN_ID_BYTES, placement_of
from fleet.service.submitting.targets import Resolved
from fleet.store.codec import serialise, without_id
from fleet.store.connection import Store
from fleet.store.submissions import NewRun, Placement

# Its placement, the content that identifies it, its job, its definition's hash, and its Finished if it is invalid.
_Row: TypeAlias = tuple[Placement, bytes, bytes, str, bytes | None]

_CHUNK_ROWS, _CHUNK_BYTES = 250, 1_000_000  # which Redis takes in a few milliseconds


class Spool:
    def __init__(self, store: Store, defaults: RowDefaults) -> None:
        self.rows = self.payload_bytes = 0
        self.by_tenant: Counter[str] = Counter()
        self._store, self._defaults, self._now_ms = store, defaults, store.about_now_ms()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._sizes: list[int] = []  # of the chunks in it
        self._chunk: list[_Row] = []
        self._chunk_bytes = 0
        self._placements: dict[tuple[str, str | None, str, bool], Placement] = {}  # those in the chunk
        self._fingerprints: dict[str, str] = {}

    @property
    def tenants(self) -> set[str]:
        """Whose its rows are, the invalid ones included."""
        has_invalid = self.rows > self.by_tenant.total()
        return {*self.by_tenant, *([self._defaults.tenant or DEFAULT_TENANT] if has_invalid else [])}

    def close(self) -> None:
        self._file.close()

    def fingerprint(self, resolved: Resolved) -> str:
        """Stands for the definition, and for the options that change what every row does."""
        if resolved.key not in self._fingerprints:
            options = to_json(
                [resolved.hash, self._defaults.anonymize, self._defaults.workspace, *self._defaults.detectors]
            )
            self._fingerprints[resolved.key] = self._store.digest("fingerprint", options.encode(), 5).hex()
        return self._fingerprints[resolved.key]

    def add(self, row: Row, job: Job, resolved: Resolved) -> None:
        content = fields = serialise(job)
        row_alone = job if job.pricing == USUAL else replace(job, pricing=USUAL)
        if self._defaults.anonymize or self._defaults.workspace:
            row_alone = replace(row_alone, anonymize=bool(job.pii), workspace=None, detectors=())
        if row_alone is not job:
            content = serialise(row_alone)
        case = job.tenant, job.session, resolved.key, row.named
        if (placement := self._placements.get(case)) is None:
            placement = self._placements[case] = placement_of(self._store, job, resolved)._replace(
                definition=self.fingerprint(resolved), numbered=not row.named
            )
        self.by_tenant[job.tenant] += 1
        self._append((placement, content, fields, resolved.hash, None), len(fields))

    def add_invalid(self, row: Row, fault: str) -> None:
        """A row that cannot run still has a run, born failed, so that rows in always equal rows out."""
        tenant, error = self._defaults.tenant or DEFAULT_TENANT, f"Line {row.line}: {fault}"
        fields = serialise(Job(row.id, row.job.input if row.job else row.raw, tenant=tenant))
        content = b"%d %b %b" % (row.number, error.encode(), fields)
        ending = serialise(Finished(Result(row.id, None, "failed", "invalid_job", error=error)))
        self._append((Placement(tenant, "", invalid=True), content, fields, "", ending), len(fields))

    def chunks(self, salt: str) -> Iterator[list[NewRun]]:
        self._write_chunk()
        prefix, occurrences = salt.encode(), dict[int, int]()
        for start, size in zip(accumulate(self._sizes, initial=0), self._sizes, strict=False):
            self._file.seek(start)  # two readers may take turns
            rows: list[_Row] = pickle.loads(self._store.codec.unwrap(self._file.read(size)))
            yield [self._new_run(row, prefix, occurrences) for row in rows]

    def _new_run(self, row: _Row, salt: bytes, occurrences: dict[int, int]) -> NewRun:
        placement, content, job, definition, ending = row
        digest, codec = self._store.digest, self._store.codec
        if placement.numbered:
            identity = digest("row", without_id(content))
            key = int.from_bytes(identity)
            occurrences[key] = occurrence = occurrences.get(key, 0) + 1
            identity += b"%d" % occurrence
        else:
            identity = digest("invalid" if ending else "row", content)
        first = codec.wrap_submitted(job, definition, self._now_ms)
        entries = (first, codec.wrap_event("Finished", self._now_ms, 0, ending)) if ending else (first,)
        return NewRun(digest("run", salt + identity, RUN_ID_BYTES).hex(), placement, entries)

    def _append(self, row: _Row, size: int) -> None:
        self._chunk.append(row)
        self.rows += 1
        self.payload_bytes += size
        self._chunk_bytes += size
        if len(self._chunk) >= _CHUNK_ROWS or self._chunk_bytes >= _CHUNK_BYTES:
            self._write_chunk()

    def _write_chunk(self) -> None:
        if self._chunk:
            self._sizes.append(self._file.write(self._store.codec.wrap(pickle.dumps(self._chunk))))
            self._chunk, self._placements, self._chunk_bytes = [], {}, 0

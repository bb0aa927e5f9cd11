"""The one way in which a payload is stored: a format version, then JSON, sealed if a secret key is set.

    plain   version, 0, JSON
    sealed  version, 1, key id (4), salt (8), nonce (12), AES-256-GCM of the JSON with the rest as its header

Each process draws its own salt and seals under a key derived from it, so that no one key comes
near the number of messages at which random nonces could collide.
"""

import json
import os
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from fleet.core.values import map_strings, to_json, well_formed
from fleet.errors import FleetError, Refused

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from pydantic import TypeAdapter

    from fleet.core.events import Entry

T = TypeVar("T")

FORMAT_VERSION = 1
SHORTEST_KEY = 16
_PLAIN, _SEALED = bytes([FORMAT_VERSION, 0]), bytes([FORMAT_VERSION, 1])
_HEADER_BYTES, _NONCE_BYTES = 14, 12
_COMPRESSED = b"x"  # how zlib begins, and no JSON does
_adapters: "dict[type, TypeAdapter[Any]]" = {}


class Unreadable(FleetError):
    """A payload needs a newer release, or a key that this process lacks."""


class Codec:
    def __init__(self, secret_keys: Sequence[str] = ()) -> None:
        """The first key seals, and any of them opens."""
        if any(len(text) < SHORTEST_KEY for text in secret_keys):
            raise Refused(
                f"FLEET_SECRET_KEY has a key shorter than {SHORTEST_KEY} characters. "
                "Make a long random one with: openssl rand -hex 32"
            )
        keys = [blake2b(text.encode(), digest_size=32, person=b"fleet.seal").digest() for text in secret_keys]
        self._keys = {blake2b(key, digest_size=4, person=b"fleet.key-id").digest(): key for key in keys}
        self._header = _SEALED + next(iter(self._keys)) + os.urandom(8) if keys else None

    @property
    def seals(self) -> bool:
        return self._header is not None

    @property
    def key_ids(self) -> list[str]:
        """The newest first."""
        return [key_id.hex() for key_id in self._keys]

    @property
    def prefix(self) -> bytes:
        """How all that it writes begins."""
        return self._header[:6] if self._header else _PLAIN

    def is_current(self, payload: bytes) -> bool:
        """Whether it is stored as this codec would store it: sealed under the newest key, if there is one."""
        return payload.startswith(self.prefix)

    def wrap(self, data: bytes) -> bytes:
        header = self._header
        if header is None:
            return _PLAIN + data
        nonce = os.urandom(_NONCE_BYTES)
        return header + nonce + _cipher(self._keys[header[2:6]], header[6:]).encrypt(nonce, data, header)

    def unwrap(self, payload: bytes) -> bytes:
        if payload.startswith(_PLAIN):
            return payload[2:]
        if len(payload) < _HEADER_BYTES + _NONCE_BYTES and payload[:1] in (b"", _SEALED[:1]):
            raise Unreadable("The data was cut short after it was sealed.")
        if not payload.startswith(_SEALED):
            raise Unreadable(
                f"The data has format version {payload[0]}, which needs a newer release of Fleet."
            )
        header, rest = payload[:_HEADER_BYTES], payload[_HEADER_BYTES:]
        key = self._keys.get(header[2:6])
        if key is None:
            raise Unreadable(
                f"The data is sealed under key {header[2:6].hex()}, which FLEET_SECRET_KEY lacks."
            )
        try:
            return _cipher(key, header[6:]).decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], header)
        except _invalid_tag():
            raise Unreadable("The data was changed after it was sealed.") from None

    def compress(self, data: bytes, known: bytes = b"") -> bytes:
        """Like `wrap`, for history. What it repeats of `known` is not stored again, so `expand` needs that too."""
        compressor = zlib.compressobj(1, zdict=known)
        return self.wrap(compressor.compress(data) + compressor.flush())

    def expand(self, payload: bytes, known: bytes = b"") -> bytes:
        """The JSON in a payload, whether or not it is compressed."""
        data = self.unwrap(payload)
        return zlib.decompressobj(zdict=known).decompress(data) if data.startswith(_COMPRESSED) else data

    def encode(self, data: object) -> bytes:
        return self.wrap(serialise(data))

    def decode(self, kind: type[T], payload: bytes) -> T:
        return deserialise(kind, self.unwrap(payload))

    def encode_entry(self, entry: "Entry") -> bytes:
        fields = serialise(entry.event) + (b",%b" % serialise(entry.worker) if entry.worker else b"")
        return self.wrap_event(type(entry.event).__name__, entry.at_ms, entry.cause, fields)

    def wrap_event(self, name: str, at_ms: int, cause: int | None, fields: bytes) -> bytes:
        """An entry is the JSON array [event name, time, cause, fields], and for an intent, its worker."""
        position = b"null" if cause is None else b"%d" % cause
        return self.wrap(b'["%b",%d,%b,%b]' % (name.encode(), at_ms, position, fields))

    def wrap_submitted(self, job_json: bytes, definition: str, at_ms: int) -> bytes:
        """What `encode_entry` gives for a run's first entry, from a job that is already serialised."""
        fields = b'{"job":%b,"definition":"%b"}' % (job_json, definition.encode())
        return self.wrap_event("Submitted", at_ms, None, fields)

    def decode_entry(self, payload: bytes) -> "Entry":
        return parse_entry(self.expand(payload))


def parse_entry(data: bytes) -> "Entry":
    from fleet.core.events import Entry

    name, at_ms, cause, fields = data[1:-1].split(b",", 3)
    kind = _event_types().get(name)
    if kind is None:
        raise Unreadable(f"The event {name.decode()} needs a newer release of Fleet.")
    worker = None
    if fields.endswith(b'"'):
        end = fields.rfind(b'},"', 0, -1) + 1
        fields, worker = fields[:end], deserialise(str, fields[end + 1 :])
    return Entry(deserialise(kind, fields), int(at_ms), None if cause == b"null" else int(cause), worker)


def parse_event(kind: type[T], data: bytes) -> T | None:
    """The event alone, if the entry has one of this kind. It is quicker than `parse_entry`, and reads no intent."""
    name, _, _, fields = data[1:-1].split(b",", 3)
    return deserialise(kind, fields) if _event_types().get(name) is kind else None


def is_payload(value: bytes) -> bool:
    return value.startswith((_PLAIN, _SEALED))


def key_id_of(payload: bytes) -> str | None:
    return payload[2:6].hex() if payload.startswith(_SEALED) else None


def serialise(data: object) -> bytes:
    adapter = _adapter(type(data))
    try:
        return adapter.serializer.to_json(data, exclude_defaults=True)
    except ValueError:  # a lone surrogate, or more than 255 levels
        return to_json(map_strings(adapter.dump_python(data, exclude_defaults=True), well_formed)).encode()


def without_id(job_json: bytes) -> bytes:
    """What follows the id in a serialised job whose id is its row's number. Run ids are digests of it."""
    return job_json.partition(b",")[2]


def deserialise(kind: type[T], data: bytes) -> T:
    validator = _adapter(kind).validator
    try:
        value: T = validator.validate_json(data)
    except ValueError:
        try:  # Pydantic's parser stops at 200 levels, which is less than `serialise` writes.
            value = validator.validate_python(json.loads(data, parse_int=_whole))
        except (ValueError, RecursionError):
            # Pydantic's own message would quote the payload.
            raise Unreadable(f"A stored {kind.__name__} needs a newer release of Fleet.") from None
    return value


def _whole(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:  # Python would refuse to print so long a number too, so it is kept as text
        return digits


def preload() -> None:
    """Build the readers and writers now, which would otherwise slow a worker's first run."""
    for kind in _event_types().values():
        _adapter(kind)


def _adapter(kind: type) -> "TypeAdapter[Any]":
    if kind not in _adapters:
        from pydantic import TypeAdapter

        _adapters[kind] = TypeAdapter(kind)
    return _adapters[kind]


@cache
def _event_types() -> dict[bytes, type[Any]]:
    from fleet.core.events import Event

    return {b'"%b"' % kind.__name__.encode(): kind for kind in get_args(Event)}


def _invalid_tag() -> type[Exception]:
    """An import costs as much as opening a payload, so it waits until one has failed to open."""
    from cryptography.exceptions import InvalidTag

    return InvalidTag


@lru_cache(maxsize=1024)
def _cipher(key: bytes, salt: bytes) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(blake2b(salt, digest_size=32, key=key).digest())

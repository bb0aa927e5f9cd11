"""Masking keeps the real values in Redis, so it is refused wherever they would lie there in clear."""

from fleet.errors import Refused
from fleet.store.connection import Store


def require_sealing(store: Store, what: str) -> None:
    if not store.codec.seals:
        raise Refused(
            f"{what}, which keeps the real values in Redis, and FLEET_SECRET_KEY is not set. "
            "Give every worker and client the same one; make it with: openssl rand -hex 32"
        )

"""Bodies in and out. One that comes in is read only after its sender is known, and only up to a limit."""

import io
from collections.abc import Iterator
from typing import TypeVar

from fastapi import HTTPException, Request, Response
from pydantic import TypeAdapter
from starlette.requests import ClientDisconnect

from fleet.core.json_text import InvalidJson, parse_json
from fleet.core.limits import MAX_ROW_BYTES
from fleet.core.validation import checked
from fleet.core.values import Json, to_json
from fleet.errors import Refused

T = TypeVar("T")

JSON, JSON_LINES = "application/json", "application/x-ndjson"


class Reply(Response):
    media_type = JSON

    def render(self, content: Json) -> bytes:
        return to_json(content).encode()


async def read_body(request: Request, most: int = MAX_ROW_BYTES, remedy: str = "Send less.") -> bytes:
    too_large = HTTPException(413, f"The body is larger than the limit of {most >> 20} MiB. {remedy}")
    if int(request.headers.get("content-length") or 0) > most:
        raise too_large
    body = io.BytesIO()
    try:
        async for chunk in request.stream():
            if body.tell() + len(chunk) > most:
                raise too_large
            body.write(chunk)
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short. Send it again.") from None
    return body.getvalue()


def parse_body(text: bytes, place: str = "The body") -> Json:
    try:
        return parse_json(text)
    except InvalidJson as fault:
        hint = f" Send JSON Lines as {JSON_LINES}." if text.strip().count(b"\n{") else ""
        raise Refused(f"{place} is not JSON: {fault}.{hint} Nothing was changed.") from None


async def read_object(request: Request, kind: type[T]) -> T:
    return checked(kind, parse_body(await read_body(request) or b"{}"), "The body")


def parse_lines(body: bytes) -> Iterator[Json]:
    for number, line in enumerate(io.BytesIO(body), 1):
        if not line.isspace():
            yield parse_body(line, f"Line {number}")


def is_json_lines(request: Request) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return media_type.endswith(("ndjson", "jsonl", "jsonlines", "json-lines"))


def takes(
    body: type | dict[str, Json], *, required: bool = True, or_lines: bool = False
) -> dict[str, object]:
    """Describes, for the OpenAPI page, a body that its route reads for itself: by its type or its schema."""
    schema = body if isinstance(body, dict) else TypeAdapter(body).json_schema()
    lines = {JSON_LINES: {"schema": {"type": "string"}}} if or_lines else {}
    return {"requestBody": {"required": required, "content": {JSON: {"schema": schema}} | lines}}

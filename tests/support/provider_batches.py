"""The test provider's batch APIs: Anthropic's Message Batches, and OpenAI's Batch with its Files.

A batch's requests are checked, answered and billed by the server's own script when the batch ends. That is as soon
as it is created, unless `holds` is set. A test steers it through `server.batches`.
"""

import asyncio
import inspect
import itertools
import re
import tempfile
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

import orjson
from aiohttp import web

from tests.support.provider_replies import error_body

ENDPOINTS = {
    "/v1/responses": "openai-responses",
    "/v1/chat/completions": "openai-chat",
    "/chat/completions": "openai-chat",  # in Azure's dated versions
}
MOST_REQUESTS = {"anthropic": 100_000, "openai": 50_000}
CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass
class Batch:
    id: str
    wire: str
    requests: dict = field(repr=False)  # each body, by its custom_id
    created: float = field(default_factory=time.time)
    status: str = "in_progress"  # in OpenAI's words
    given: dict = field(default_factory=dict)  # the fields of OpenAI's create call
    errors: list = field(default_factory=list)
    counts: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # their ids, by output_file_id and error_file_id
    is_deleted: bool = False
    was_cancelled: bool = False

    @property
    def is_open(self):
        return self.status in ("in_progress", "cancelling")


@dataclass
class File:
    name: str
    content: object  # an open temporary file, so that large results take no memory
    created: float = field(default_factory=time.time)
    looks_until_processed: int = 0  # Azure imports a file before a batch may name it


class BatchApis:
    def __init__(self, server):
        self.all: list[Batch] = []
        self.files: dict[str, File] = {}  # those that have not been deleted
        self.uploads: list[bytes] = []  # all that was ever sent, while the server keeps a log
        self.holds = False  # batches stay open until `end` is called
        self.ignores_cancel = False
        self.done_before_cancel = 0  # requests of a cancelled batch that had been answered by then
        self.most_queued = None  # requests in open batches
        self.most_bytes = 200 * 10**6
        # Given a request's body, "expired", "missing" (billed, with no result line) or None to answer it.
        self.fate = lambda body: None
        self.is_invalid = lambda body: False  # for OpenAI's check of the file
        # Given `upload`, `create`, `created`, `retrieve`, `download`, `results` (halfway) or `delete`.
        # It may wait, and may return "drop" to close the connection, or a key of ERRORS.
        self.at = lambda moment: None
        self._server, self._numbers = server, itertools.count(1)

    @property
    def open(self):
        return [batch for batch in self.all if batch.is_open]

    @property
    def left_behind(self):
        """What the provider still keeps that could have been deleted."""
        return [*self.files, *(b.id for b in self.all if b.wire == "anthropic" and not b.is_deleted)]

    def end(self, *batches):
        """From a test's thread: end these batches, or all that are open."""
        for batch in batches or self.open:
            self._server.call(self._end(batch))

    def routes(self):
        anthropic, openai = "/v1/messages/batches", "/v1/batches"
        table = [
            ("POST", anthropic, self._create_anthropic),
            ("GET", f"{anthropic}/{{id}}/results", self._results),
            ("DELETE", f"{anthropic}/{{id}}", self._delete),
            ("POST", openai, self._create_openai),
            ("POST", "/v1/files", self._upload),
            ("GET", "/v1/files", self._list_files),
            ("GET", "/v1/files/{id}", self._retrieve_file),
            ("GET", "/v1/files/{id}/content", self._content),
            ("DELETE", "/v1/files/{id}", self._delete_file),
        ]
        for path in (anthropic, openai):
            table += [("GET", path, self._list), ("GET", f"{path}/{{id}}", self._retrieve)]
            table += [("POST", f"{path}/{{id}}/cancel", self._cancel)]
        return [
            web.route(method, address, self._guarded(handler))
            for method, path, handler in table
            for address in (
                path,
                f"/openai{path}",
                path.replace("/v1", "/openai"),
            )  # the last two are Azure's
        ]

    def _guarded(self, handler):
        async def handle(request):
            wire = "anthropic" if "/messages/" in request.path else "openai"
            try:
                if not self._server.accepts(request):
                    raise Failure("bad_key", "Incorrect API key provided.")
                reply = await handler(request, wire)
            except Failure as failure:
                kind, message = failure.args
                if kind == "drop":
                    request.transport and request.transport.close()
                    return web.Response()
                status, body = error_body(wire, kind, message)
                return web.json_response(body, status=status)
            return web.json_response(reply) if isinstance(reply, dict) else reply

        return handle

    async def _moment(self, name):
        verdict = self.at(name)
        if kind := await verdict if inspect.isawaitable(verdict) else verdict:
            raise Failure(kind, f"Scripted error: {kind}.")

    def _find(self, request):
        wanted = request.match_info["id"]
        found = (batch for batch in reversed(self.all) if batch.id == wanted and not batch.is_deleted)
        return next(found, None) or Failure.missing()

    def _is_full(self, count):
        return self.most_queued and count + sum(len(batch.requests) for batch in self.open) > self.most_queued

    def _received(self, content):
        if len(content) > self.most_bytes:
            raise Failure("too_large", "The batch is too large.")
        if self._server.log:
            self.uploads.append(content)

    async def _start(self, batch):
        self.all.append(batch)
        shown = self._shown(batch, is_new=True)
        if batch.is_open and not self.holds:
            await self._end(batch)
        await self._moment("created")
        return shown

    async def _create_anthropic(self, request, wire):
        self._received(content := await request.read())
        await self._moment("create")
        given = orjson.loads(content)["requests"]
        requests = {each["custom_id"]: each["params"] for each in given}
        if not 0 < len(given) == len(requests) <= MOST_REQUESTS[wire] or not all(
            map(CUSTOM_ID.fullmatch, requests)
        ):
            raise Failure("bad_request", "requests: 1 to 100,000, each with a valid custom_id of its own")
        if self._is_full(len(requests)):
            raise Failure("throttled", "Too many requests are waiting in batches.")
        return await self._start(Batch(f"msgbatch_{next(self._numbers)}", wire, requests))

    async def _upload(self, request, wire):
        form = await request.post()
        with form["file"].file as upload:
            self._received(content := upload.read())
        if form["purpose"] != "batch" or not form["file"].filename.endswith(".jsonl"):
            raise Failure("bad_request", "A batch's file must be .jsonl, with the purpose batch.")
        file_id = self._new_file(form["file"].filename)
        self.files[file_id].content.write(content)
        self.files[file_id].looks_until_processed = 2 * is_azure(request)
        await self._moment("upload")
        return self._shown_file(file_id)

    async def _create_openai(self, request, wire):
        given = await request.json()
        await self._moment("create")
        file = self.files.get(given["input_file_id"]) or Failure.missing()
        if given["endpoint"] not in ENDPOINTS or given["completion_window"] != "24h":
            raise Failure("bad_request", "Invalid endpoint or completion_window.")
        if file.looks_until_processed:
            raise Failure("bad_request", "The file has not been processed yet.")
        file.content.seek(0)
        lines = [orjson.loads(line) for line in file.content]
        requests = {line["custom_id"]: line["body"] for line in lines}
        batch = Batch(f"batch_{next(self._numbers)}", ENDPOINTS[given["endpoint"]], requests, given=given)
        for number, line in enumerate(lines, 1):
            if (line["method"], line["url"]) != ("POST", given["endpoint"]) or self.is_invalid(line["body"]):
                batch.errors.append({"code": "invalid_request", "message": "Invalid line.", "line": number})
        if (
            not 0 < len(lines) == len(requests) <= MOST_REQUESTS[wire]
            or len({b["model"] for b in requests.values()}) > 1
        ):
            batch.errors.append(
                {"code": "invalid_file", "message": "One model, and unique ids.", "line": None}
            )
        if self._is_full(len(requests)):
            if is_azure(request):
                raise Failure("queue_full", "Enqueued token limit reached.")
            batch.errors.append(
                {"code": "token_limit_exceeded", "message": "Enqueued token limit reached.", "line": None}
            )
        batch.status = "failed" if batch.errors else batch.status
        return await self._start(batch)

    async def _end(self, batch):
        if not batch.is_open or batch.counts:
            return
        batch.counts = dict.fromkeys(("succeeded", "errored", "canceled", "expired"), 0)
        for number, (custom_id, body) in enumerate(reversed(batch.requests.items())):  # no order is promised
            is_cancelled = (
                batch.was_cancelled and not self.ignores_cancel and number >= self.done_before_cancel
            )
            kind = fate = "canceled" if is_cancelled else self.fate(body)
            status = reply = None
            if fate in (None, "missing"):
                status, reply = await self._server.answer_in_batch(batch.wire, body)
                kind = "succeeded" if status == 200 else "errored"
            batch.counts[kind] += 1
            if fate != "missing":
                self._write(batch, custom_id, kind, status, reply)
            if number % 100 == 99:
                await asyncio.sleep(0)
        batch.status = (
            "cancelled" if batch.was_cancelled else "expired" if batch.counts["expired"] else "completed"
        )

    def _write(self, batch, custom_id, kind, status, reply):
        which = "output_file_id" if kind == "succeeded" or batch.wire == "anthropic" else "error_file_id"
        if batch.wire == "anthropic":
            line = {
                "result": {
                    "type": kind,
                    **({"message" if status == 200 else "error": reply} if reply else {}),
                }
            }
        elif reply:
            line = {
                "response": {"status_code": status, "request_id": f"req_{custom_id}", "body": reply},
                "error": None,
            }
        else:
            code = "batch_expired" if kind == "expired" else "batch_cancelled"
            line = {"response": None, "error": {"code": code, "message": "It was not run."}}
        if which not in batch.files:
            batch.files[which] = self._new_file(f"{batch.id}_{which}.jsonl")
        self.files[batch.files[which]].content.write(orjson.dumps({"custom_id": custom_id, **line}) + b"\n")

    def _new_file(self, name):
        file_id = f"file-{next(self._numbers)}"
        self.files[file_id] = File(name, tempfile.TemporaryFile())  # noqa: SIM115
        return file_id

    def _shown_file(self, file_id):
        file = self.files[file_id]
        status = ("processed", "running", "pending")[file.looks_until_processed]
        return {"id": file_id, "filename": file.name, "created_at": int(file.created), "status": status}

    def _shown(self, batch, *, is_new=False):
        size, counts = len(batch.requests), {} if batch.is_open else batch.counts
        if batch.wire == "anthropic":
            zeros = dict.fromkeys(("succeeded", "errored", "canceled", "expired"), 0)
            return {
                "id": batch.id,
                "type": "message_batch",
                "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat().replace("+00:00", "Z"),
                "processing_status": {"in_progress": "in_progress", "cancelling": "canceling"}.get(
                    batch.status, "ended"
                ),
                "request_counts": {"processing": 0 if counts else size, **zeros, **counts},
                "results_url": None
                if batch.is_open
                else f"{self._server.url}/v1/messages/batches/{batch.id}/results",
            }
        completed = counts.get("succeeded", 0)
        return {
            "id": batch.id,
            "object": "batch",
            "created_at": int(batch.created),
            "status": "validating" if is_new else batch.status,
            "errors": {"data": batch.errors} if batch.errors and not is_new else None,
            "request_counts": {
                "total": size,
                "completed": completed,
                "failed": sum(counts.values()) - completed,
            },
            **batch.given,
            **{"output_file_id": None, "error_file_id": None} | ({} if batch.is_open else batch.files),
        }

    async def _list(self, request, wire):
        own = [
            b
            for b in reversed(self.all)
            if (b.wire == "anthropic") == (wire == "anthropic") and not b.is_deleted
        ]
        if after := request.query.get("after_id" if wire == "anthropic" else "after"):
            own = own[[batch.id for batch in own].index(after) + 1 :]
        limit = min(int(request.query.get("limit", 20)), 3)  # short pages, so that paging is exercised
        return {"data": [self._shown(batch) for batch in own[:limit]], "has_more": len(own) > limit}

    async def _retrieve(self, request, wire):
        await self._moment("retrieve")
        return self._shown(self._find(request))

    async def _cancel(self, request, wire):
        batch = self._find(request)
        if not batch.is_open:
            raise Failure("bad_request", "The batch has ended.")
        batch.status, batch.was_cancelled = "cancelling", True
        shown = self._shown(batch)
        if not self.ignores_cancel:
            await self._end(batch)
        return shown

    async def _delete(self, request, wire):
        batch = self._find(request)
        if batch.is_open:
            raise Failure("bad_request", "The batch has not ended.")
        await self._moment("delete")
        batch.is_deleted = True
        for file_id in batch.files.values():
            self.files.pop(file_id).content.close()
        return {"id": batch.id, "type": "message_batch_deleted"}

    async def _list_files(self, request, wire):
        return {"data": [self._shown_file(file_id) for file_id in self.files], "has_more": False}

    async def _retrieve_file(self, request, wire):
        file = self.files.get(request.match_info["id"]) or Failure.missing()
        file.looks_until_processed = max(0, file.looks_until_processed - 1)
        return self._shown_file(request.match_info["id"])

    async def _delete_file(self, request, wire):
        await self._moment("delete")
        (self.files.pop(request.match_info["id"], None) or Failure.missing()).content.close()
        return {"id": request.match_info["id"], "deleted": True}

    async def _results(self, request, wire):
        batch = self._find(request)
        if batch.is_open:
            raise Failure("bad_request", "The batch has not ended.")
        return await self._stream(request, self.files.get(batch.files.get("output_file_id")))

    async def _content(self, request, wire):
        return await self._stream(request, self.files.get(request.match_info["id"]) or Failure.missing())

    async def _stream(self, request, file):
        await self._moment("download")
        size = file.content.seek(0, 2) if file else 0
        response = web.StreamResponse(
            headers={"Content-Type": "application/binary", "Content-Length": str(size)}
        )
        try:
            await response.prepare(request)
            for first, last in ((0, size // 2), (size // 2, size)):
                for start in range(first, last, 2**16):
                    file.content.seek(start)
                    await response.write(file.content.read(min(2**16, last - start)))
                if last < size:
                    await self._moment("results")
        except ConnectionError:
            pass
        return response


def is_azure(request):
    return request.path.startswith("/openai/")


class Failure(Exception):
    """A key of ERRORS, or `drop`, and a message."""

    @classmethod
    def missing(cls):
        raise cls("not_found", "No such batch or file.")

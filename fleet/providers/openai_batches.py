"""OpenAI's Batch API, for Responses and Chat Completions, and Azure's copy of it.

The requests go in an uploaded file, and a batch names its file. So a lost batch is found by the file's id.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from urllib.parse import quote

import httpx2

from fleet.providers.batch_api import BatchApi, Gone, Phase, RemoteBatch, unless_gone
from fleet.providers.bodies import Body
from fleet.providers.protocol import BatchOutcome, ProviderError

_PHASES: dict[str, Phase] = {
    "validating": "checking",
    "cancelling": "cancelling",
    "failed": "rejected",
    **dict.fromkeys(("completed", "expired", "cancelled"), "ended"),
}
_UNANSWERED = {"batch_expired": "expired", "batch_cancelled": "was cancelled"}
_QUEUE_FULL = "token_limit_exceeded"
_IMPORTING = ("pending", "running")  # a file at Azure, which no batch may name until it is past these
_CLOCK_SLACK_SECONDS = 600  # between the services that date files and batches


class OpenAIBatches(BatchApi):
    most_calls = 50_000

    def line(self, request_id: str, body: bytes) -> bytes:
        fields = request_id.encode(), self._endpoint.encode(), body
        return b'{"custom_id":"%b","method":"POST","url":"%b","body":%b}\n' % fields

    async def prepare(self, label: str, requests: Sequence[bytes]) -> str:
        """The mark is the uploaded file's id and time."""
        upload = [("file", (_file_name(label), b"".join(requests), "application/jsonl"))]
        form = {"Content-Type": "multipart/form-data"}
        with self._translating():
            file = await self._json("post", "/files", body={"purpose": "batch"}, files=upload, headers=form)
            pause = 0.01
            while file.get("status") in _IMPORTING:
                await asyncio.sleep(pause := min(2 * pause, 5))
                file = await self._json("get", _path("files", file["id"]))
            return f"{file['id']} {file['created_at']}"

    async def create(self, label: str, requests: Sequence[bytes], mark: str) -> RemoteBatch:
        body = {
            "input_file_id": mark.partition(" ")[0],
            "endpoint": self._endpoint,
            "completion_window": "24h",
            "metadata": {"fleet": label},
        }
        return await self._batch("post", "/batches", body=body)

    async def search(self, label: str, size: int, mark: str) -> AsyncIterator[str]:
        file_id, _, uploaded_at = mark.partition(" ")
        earliest, previous = int(uploaded_at) - _CLOCK_SLACK_SECONDS, 0
        async for batch in self._newest_first("/batches", "after"):
            if batch["input_file_id"] == file_id:
                yield batch["id"]
                return
            if batch["created_at"] < min(earliest, previous):  # the order is not promised, so it is checked
                return
            previous = batch["created_at"]

    async def is_own(self, remote_id: str, label: str) -> bool | None:
        return True

    async def delete(self, label: str, remote_id: str | None, mark: str) -> None:
        """A batch itself cannot be deleted. With no mark, an upload may have been cut short after it arrived."""
        files = mark.split()[:1]
        with suppress(Gone):
            if remote_id:
                files += _result_files(await self._json("get", self._path_of(remote_id)))
            elif not mark:
                listed = await self._json("get", "/files", params={"purpose": "batch"})
                files += [file["id"] for file in listed["data"] if file["filename"] == _file_name(label)]
        for file_id in files:
            await unless_gone(self._send("delete", _path("files", file_id)))

    def _path_of(self, remote_id: str) -> str:
        return _path("batches", remote_id)

    def _remote(self, batch: Body) -> RemoteBatch:
        errors = (batch.get("errors") or {}).get("data") or ()
        return RemoteBatch(
            batch["id"],
            _PHASES.get(batch["status"], "running"),
            (batch.get("request_counts") or {}).get("completed"),
            tuple(f"{_path('files', file_id)}/content" for file_id in _result_files(batch)),
            any(error.get("code") == _QUEUE_FULL for error in errors),
            {error.get("line"): error.get("message") or str(error.get("code")) for error in errors},
        )

    def _refusal(self, response: httpx2.Response) -> ProviderError:
        """Azure may report a full queue at once, and as a 400."""
        error = super()._refusal(response)
        if _QUEUE_FULL in response.text:
            error.kind = "throttled"
        return error

    def _outcome(self, line: Body) -> BatchOutcome:
        if response := line.get("response"):
            status, body, request_id = response["status_code"], response["body"], response.get("request_id")
            return self._answer(body, request_id) if status < 300 else self._error(status, body, request_id)
        error = line["error"]
        if happened := _UNANSWERED.get(error.get("code")):
            return BatchOutcome.unanswered(happened)
        return self._error(400 if "invalid" in str(error.get("code")) else 500, error)


def _file_name(label: str) -> str:
    return f"{label}.jsonl"


def _path(kind: str, name: str) -> str:
    return f"/{kind}/{quote(name, safe='')}"


def _result_files(batch: Body) -> list[str]:
    return [batch[name] for name in ("output_file_id", "error_file_id") if batch.get(name)]

"""Anthropic's Message Batches.

A batch has no label, and shows none of its requests until it has ended. So a lost one is sought among the newer
batches of its size, and only the ids in its results prove that it is ours.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from urllib.parse import quote

from fleet.providers.batch_api import BatchApi, Gone, Phase, RemoteBatch, unless_gone
from fleet.providers.bodies import Body
from fleet.providers.protocol import BatchOutcome

_BATCHES = "/v1/messages/batches"
_PHASES: dict[str, Phase] = {"canceling": "cancelling", "ended": "ended"}
# A result gives only its error's type.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class AnthropicBatches(BatchApi):
    most_calls = 100_000

    def line(self, request_id: str, body: bytes) -> bytes:
        return b'{"custom_id":"%b","params":%b}' % (request_id.encode(), body)

    async def prepare(self, label: str, requests: Sequence[bytes]) -> str:
        """The mark is the newest batch's id and time, which spares any trust in this machine's clock."""
        with self._translating():
            newest = (await self._json("get", _BATCHES, params={"limit": 1}))["data"]
            return f"{newest[0]['id']} {newest[0]['created_at']}" if newest else ""

    async def create(self, label: str, requests: Sequence[bytes], mark: str) -> RemoteBatch:
        content = b'{"requests":[%b]}' % b",".join(requests)
        return await self._batch("post", _BATCHES, content=content)

    async def search(self, label: str, size: int, mark: str) -> AsyncIterator[str]:
        newest_id, _, newest_at = mark.partition(" ")
        async for batch in self._newest_first(_BATCHES, "after_id"):
            if mark and datetime.fromisoformat(batch["created_at"]) < datetime.fromisoformat(newest_at):
                return
            if batch["id"] != newest_id and sum(batch["request_counts"].values()) == size:
                yield batch["id"]

    async def is_own(self, remote_id: str, label: str) -> bool | None:
        with suppress(Gone):
            batch = await self.retrieve(remote_id)
            if batch.phase != "ended":
                return None
            async with aclosing(self.results(batch)) as results:
                async for request_id, _ in results:
                    return request_id.startswith(label)
        return False

    async def delete(self, label: str, remote_id: str | None, mark: str) -> None:
        if remote_id:
            await unless_gone(self._send("delete", self._path_of(remote_id)))

    def _path_of(self, remote_id: str) -> str:
        return f"{_BATCHES}/{quote(remote_id, safe='')}"

    def _remote(self, batch: Body) -> RemoteBatch:
        """Its `results_url` is not followed, since that could carry the key to another host."""
        phase = _PHASES.get(batch["processing_status"], "running")
        answered = batch["request_counts"]["succeeded"]
        return RemoteBatch(batch["id"], phase, answered, (f"{self._path_of(batch['id'])}/results",))

    def _outcome(self, line: Body) -> BatchOutcome:
        result = line["result"]
        if result["type"] == "succeeded":
            return self._answer(result["message"])
        if result["type"] == "errored":
            error = result["error"]
            return self._error(_STATUSES.get(error["error"]["type"], 500), error, error.get("request_id"))
        return BatchOutcome.unanswered({"expired": "expired", "canceled": "was cancelled"}[result["type"]])

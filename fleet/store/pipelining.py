"""Sends the scripts that many runs call at once down one connection, in one write.

A request that finds the line free goes at once. Under load this spares the worker most of its system calls,
lets Redis sync a whole group of commits to disk together, and lets requests share a call; see lua/call.lua.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import redis.asyncio

from fleet.store.address import REPLY_SECONDS

Command: TypeAlias = Sequence[str | bytes | int | float]

# So that no group, and no call, keeps Redis from its other clients for long.
_MOST_IN_A_GROUP, _MOST_BYTES_IN_A_CALL = 64, 64_000
_MOST_GROUPS = 4


@dataclass(slots=True)
class _Request:
    script: Command  # the command that calls it, up to the first request
    arguments: Sequence[bytes]
    may_share: bool
    reply: asyncio.Future[Any]


class Pipelining:
    def __init__(self, client: redis.asyncio.Redis) -> None:
        self._client = client
        self._unsent: deque[_Request] = deque()
        self._senders: set[asyncio.Task[None]] = set()

    def send(self, script: Command, arguments: Sequence[bytes], may_share: bool) -> asyncio.Future[Any]:
        reply = asyncio.get_running_loop().create_future()
        self._unsent.append(_Request(script, arguments, may_share, reply))
        if len(self._unsent) > len(self._senders) * _MOST_IN_A_GROUP and len(self._senders) < _MOST_GROUPS:
            self._senders.add(asyncio.create_task(self._send_until_done()))
        return reply

    async def aclose(self) -> None:
        senders = list(self._senders)
        for sender in senders:
            sender.cancel()
        await asyncio.gather(*senders, return_exceptions=True)

    async def _send_until_done(self) -> None:
        try:
            while self._unsent:
                taken = (self._unsent.popleft() for _ in range(min(len(self._unsent), _MOST_IN_A_GROUP)))
                await self._send_group(_calls(request for request in taken if not request.reply.done()))
        finally:
            self._senders.discard(asyncio.current_task())

    async def _send_group(self, calls: list[list[_Request]]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for call in calls:
            pipeline.execute_command(*call[0].script, *(word for one in call for word in one.arguments))
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                outcomes = await pipeline.execute(raise_on_error=False)
        except Exception as error:
            # Those still waiting would meet the same fate, each after the same delay.
            calls.append(list(self._unsent))
            self._unsent.clear()
            outcomes = [error] * len(calls)
        for call, outcome in zip(calls, outcomes, strict=True):
            answers = [outcome] * len(call) if isinstance(outcome, Exception) else outcome
            for request, answer in zip(call, answers, strict=True):
                _settle(request.reply, answer)


def _calls(requests: Iterable[_Request]) -> list[list[_Request]]:
    calls: list[list[_Request]] = []
    shared: dict[Command, tuple[list[_Request], int]] = {}  # each script's latest call, and its room
    for request in requests:
        size = sum(map(len, request.arguments))
        call, room = shared.get(request.script, ([], 0))
        if size > room:
            call, room = [], _MOST_BYTES_IN_A_CALL
            calls.append(call)
        call.append(request)
        if request.may_share:
            shared[request.script] = call, room - size
    return calls


def _settle(reply: asyncio.Future[Any], answer: object) -> None:
    if reply.done():
        return
    if isinstance(answer, Exception):
        reply.set_exception(answer)
    else:
        reply.set_result(answer)

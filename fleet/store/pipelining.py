"""Sends the commands that many runs issue at once down one connection, in one write.

A command that finds the line free goes at once. Under load this spares the worker most of its
system calls, and lets Redis sync a whole group of commits to disk together.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

import redis.asyncio

from fleet.store.address import REPLY_SECONDS

Command: TypeAlias = Sequence[str | bytes | int | float]

_MOST_IN_A_GROUP = 64  # so that no group keeps Redis from its other clients for long
_MOST_GROUPS = 4


class Pipelining:
    def __init__(self, client: redis.asyncio.Redis) -> None:
        self._client = client
        self._unsent: deque[tuple[Command, asyncio.Future[Any]]] = deque()
        self._senders: set[asyncio.Task[None]] = set()

    def send(self, command: Command) -> asyncio.Future[Any]:
        reply = asyncio.get_running_loop().create_future()
        self._unsent.append((command, reply))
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
                await self._send_group([(command, reply) for command, reply in taken if not reply.done()])
        finally:
            self._senders.discard(asyncio.current_task())

    async def _send_group(self, group: list[tuple[Command, asyncio.Future[Any]]]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for command, _ in group:
            pipeline.execute_command(*command)
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                answers = await pipeline.execute(raise_on_error=False)
        except Exception as error:
            # Those still waiting would meet the same fate, each after the same delay.
            group += self._unsent
            self._unsent.clear()
            answers = [error] * len(group)
        for (_, reply), answer in zip(group, answers, strict=True):
            if not reply.done():
                reply.set_exception(answer) if isinstance(answer, Exception) else reply.set_result(answer)

"""A loopback proxy in front of Redis that loses replies, cuts connections and stalls.

    with LossyProxy(rig.redis.port, drop_rate=0.02, seed=1) as proxy:
        rig.worker(env={"FLEET_REDIS_URL": proxy.url})

Redis has carried out the command whose reply is lost, and the client cannot know that it has.
The connection that the reply was on is lost with it.
"""

import asyncio
import random
import threading
from contextlib import contextmanager

import uvloop


class LossyProxy:
    def __init__(self, port, drop_rate, seed):
        """`port` is Redis's. `drop_rate`, the share of replies lost, may be changed while the proxy runs."""
        self.drop_rate, self.dropped = drop_rate, 0
        self._redis_port, self._random = port, random.Random(seed)
        self.doomed = []  # for each of these byte strings, the next command that has it loses its reply
        self._ends, self._connecting, self._is_stalled = set(), set(), False
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="lossy-proxy", daemon=True)
        self._thread.start()
        self._server = self._do(
            self._loop.create_server(lambda: _ClientEnd(self), "127.0.0.1", 0, backlog=1024)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._do(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Close every connection, whatever is on its way. Returns how many there were."""
        return self._do(self._cut())

    @contextmanager
    def stalled(self):
        """Nothing more is passed on, in either direction, until the block ends."""
        self._do(self._stall(True))
        try:
            yield
        finally:
            self._do(self._stall(False))

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _stall(self, is_stalled):
        self._is_stalled = is_stalled
        for end in list(self._ends):
            end.flush()

    async def _cut(self):
        ends = [end for end in self._ends if not end.transport.is_closing()]
        for end in ends:
            end.transport.close()
        return len(ends) // 2

    async def _close(self):
        self._server.close()
        await asyncio.gather(*self._connecting)
        await self._cut()


class _End(asyncio.Protocol):
    """One socket of a connection. What it receives goes to the other."""

    def __init__(self, proxy, other=None):
        self.proxy, self.other, self.transport, self._waiting = proxy, other, None, []

    def connection_made(self, transport):
        self.transport = transport
        self.proxy._ends.add(self)

    def connection_lost(self, _):
        self.proxy._ends.discard(self)
        if self.other:
            self.other.transport.close()

    def data_received(self, data):
        self._waiting.append(data)
        self.flush()

    def flush(self):
        if self._waiting and self.other and not self.proxy._is_stalled:
            data, self._waiting = b"".join(self._waiting), []
            if self.other.transport.is_closing() or self.intercepts(data):
                self.transport.close()
            else:
                self.other.transport.write(data)


class _ClientEnd(_End):
    is_doomed = False

    def connection_made(self, transport):
        super().connection_made(transport)
        connecting = asyncio.create_task(self._connect())
        self.proxy._connecting.add(connecting)
        connecting.add_done_callback(self.proxy._connecting.discard)

    async def _connect(self):
        proxy = self.proxy
        try:
            _, self.other = await proxy._loop.create_connection(
                lambda: _RedisEnd(proxy, self), "127.0.0.1", proxy._redis_port
            )
        except OSError:
            self.transport.close()
            return
        self.flush()
        if self.transport.is_closing():
            self.other.transport.close()

    def intercepts(self, command):
        if self.proxy.doomed and self.proxy.doomed[-1] in command:
            self.proxy.doomed.pop()
            self.is_doomed = True
        return False


class _RedisEnd(_End):
    def intercepts(self, _reply):
        lost = self.other.is_doomed or self.proxy._random.random() < self.proxy.drop_rate
        self.proxy.dropped += lost
        return lost

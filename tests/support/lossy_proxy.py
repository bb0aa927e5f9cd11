"""A loopback proxy in front of Redis that loses replies, cuts connections and stalls.

    with LossyProxy(rig.redis.port, drop_rate=0.02, seed=1) as proxy:
        rig.worker(env={"FLEET_REDIS_URL": proxy.url})

Redis has carried out the command whose reply is lost, and the client cannot know that it has.
The connection that the reply was on is lost with it.
"""

import asyncio
import random
import threading
from contextlib import contextmanager, suppress

import uvloop


class LossyProxy:
    def __init__(self, port, drop_rate, seed):
        """`port` is Redis's. `drop_rate`, the share of replies lost, may be changed while the proxy runs."""
        self.drop_rate, self.dropped = drop_rate, 0
        self._redis_port, self._random = port, random.Random(seed)
        self.doomed = []  # for each of these byte strings, the next command that has it loses its reply
        self._connections, self._losing, self._flowing = set(), set(), asyncio.Event()
        self._flowing.set()
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="lossy-proxy", daemon=True)
        self._thread.start()
        self._server = self._do(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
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
        self._loop.call_soon_threadsafe(self._flowing.clear)
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._flowing.set)

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _cut(self):
        for writer in self._connections:
            writer.close()
        return len(self._connections) // 2

    async def _close(self):
        self._server.close()
        await self._cut()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def _serve(self, from_client, to_client):
        try:
            from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._redis_port)
        except OSError:
            to_client.close()
            return
        ends = {to_client, to_redis}
        self._connections |= ends
        if not self._server.is_serving():
            to_redis.close()
        await asyncio.gather(
            self._pass_on(from_client, to_redis, lambda command: self._aim(command, to_client)),
            self._pass_on(from_redis, to_client, lambda _: self._loses(to_client)),
        )
        self._connections -= ends
        self._losing -= ends

    def _aim(self, command, to_client):
        if self.doomed and self.doomed[-1] in command:
            self.doomed.pop()
            self._losing.add(to_client)

    def _loses(self, to_client):
        lost = to_client in self._losing or self._random.random() < self.drop_rate
        self.dropped += lost
        return lost

    async def _pass_on(self, reader, writer, intercepts):
        with suppress(OSError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                if writer.is_closing() or intercepts(data):
                    break
                writer.write(data)
                await writer.drain()
        writer.close()

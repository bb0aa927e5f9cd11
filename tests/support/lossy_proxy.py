"""A loopback proxy in front of Redis that loses replies, and the connections that they were on.

    with LossyProxy(rig.redis.port, drop_rate=0.02, seed=1) as proxy:
        rig.worker(env={"FLEET_REDIS_URL": proxy.url})

Redis has carried out the command whose reply is lost, and the client cannot know that it has.
"""

import asyncio
import random
import threading
from contextlib import suppress

import uvloop


class LossyProxy:
    def __init__(self, port, drop_rate, seed):
        """`port` is Redis's. `drop_rate`, the share of replies lost, may be changed while the proxy runs."""
        self.drop_rate, self.dropped = drop_rate, 0
        self._redis_port, self._random = port, random.Random(seed)
        self._connections = set()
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

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _close(self):
        self._server.close()
        for writer in self._connections:
            writer.close()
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
        await asyncio.gather(self._pass_on(from_client, to_redis), self._pass_on(from_redis, to_client, True))
        self._connections -= ends

    async def _pass_on(self, reader, writer, lossy=False):
        with suppress(OSError):
            while (data := await reader.read(65536)) and not writer.is_closing():
                if lossy and self._random.random() < self.drop_rate:
                    self.dropped += 1
                    break
                writer.write(data)
                await writer.drain()
        writer.close()

from aiohttp import test_utils, web

from fleet.providers.connections import HttpClient


async def test_a_repeated_header_is_sent_whole_however_its_name_is_written():
    async def echo(request):
        return web.json_response(request.headers.getall("x-tag"))

    async with test_utils.RawTestServer(echo) as server, HttpClient() as client:
        headers = [("X-Tag", "one"), ("x-tag", "two")]
        reply = await client.send(client.build_request("GET", str(server.make_url("/")), headers=headers))
    assert reply.json() == ["one", "two"]

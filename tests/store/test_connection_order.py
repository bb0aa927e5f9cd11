import asyncio


async def test_busy_callers_cannot_starve_those_that_wait_for_a_connection(store):
    served, callers = set(), 200

    async def keep_asking(number):
        for _ in range(10):
            await store.do("PING")
            served.add(number)
        return len(served)

    assert set(await asyncio.gather(*map(keep_asking, range(callers)))) == {callers}

"""The floor: the same calls, and nothing else."""

import asyncio
import sys

import aiohttp


async def main(url, episodes, in_flight):
    slots = asyncio.Semaphore(in_flight)

    async def is_echoed(prompt):
        body = {"model": "scripted", "messages": [{"role": "user", "content": prompt}]}
        async with slots, session.post(f"{url}/chat/completions", json=body) as reply:
            return (await reply.json())["choices"][0]["message"]["content"] == prompt

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        print(sum(await asyncio.gather(*(is_echoed(str(number)) for number in range(episodes)))))


asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))

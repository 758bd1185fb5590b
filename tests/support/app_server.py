"""A loopback HTTP app for targets to call."""

import asyncio
import inspect
from contextlib import contextmanager
from threading import Thread
from types import SimpleNamespace

from aiohttp import web


def double_number(body):
    return {"answer": str(body["inputs"]["n"] * 2)}


@contextmanager
def serve_app(handler=double_number):
    """Yield a server whose `handler` maps a JSON body to a JSON reply or a `web.Response`."""
    server = SimpleNamespace(handler=handler, requests=[])

    async def handle_request(request):
        body = await request.json() if request.body_exists else None
        server.requests.append(
            SimpleNamespace(body=body, headers=request.headers, query=dict(request.query))
        )
        reply = server.handler(body)
        reply = await reply if inspect.isawaitable(reply) else reply
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    application = web.Application()
    application.router.add_route("*", "/answer", handle_request)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/answer"
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

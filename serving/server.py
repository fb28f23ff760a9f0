"""What the API and the web page share: the application, the socket, and requests that end when their client leaves."""

import asyncio
import errno
import signal
import socket
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

import uvicorn
from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from .answering import Answerer
from .errors import explain_errors
from .guard import Access, Guard

T = TypeVar("T")
NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
_SECONDS_TO_FINISH = 120


def equip(app: FastAPI, answerer: Answerer, access: Access) -> None:
    """Adds the guard, the errors' shape and `/health`."""
    explain_errors(app)
    app.add_middleware(Guard, access=access)
    if access.origins:
        app.add_middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"])

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """Answers while the model is busy. `queue` counts the questions in hand."""
        return {"status": "ok", "queue": answerer.places.taken}


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """The result of `work`, which is cancelled if the client leaves. The request's body must have been read."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def listen(host: str, ports: Sequence[int]) -> socket.socket:
    """On the first of the ports that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise OSError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
        else:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a reply's body waits 40 ms for an ACK.
            return listener
    raise OSError(f"Port {ports[0]} is in use. Choose another with --port.")


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def new_server(app: FastAPI) -> uvicorn.Server:
    """It logs no requests."""
    settings = uvicorn.Config(
        app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH
    )
    return uvicorn.Server(settings)


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests in hand."""
    server = new_server(app)
    signal.signal(signal.SIGTERM, server.handle_exit)  # uvicorn raises the signal again, which would be a failure.
    server.run([listener])

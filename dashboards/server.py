"""Puts the pages, the JSON routes and the guard together, and serves them under waitress."""

import ipaddress
import logging
import re
import secrets
import socket
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import flask
import waitress
from flask_compress import Compress

from dashboards.guard import add_guard
from dashboards.routes import add_routes, is_route
from dashboards.send_routes import add_send_routes
from dashboards.state import State
from hub.errors import HubError
from hub.ingest.inbox import Inbox
from hub.store.folder import Store

_THREADS = 6
_LARGEST_BODY = 16 << 20


def create_app(
    store: Store,
    token: str | None = None,
    url_prefix: str = "",
    hosts: Sequence[str] = (),
    write_token: str | None = None,
    watched: Sequence[str] = (),
    inbox: Inbox | None = None,
) -> flask.Flask:
    prefix = f"/{url_prefix.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w.~@-]+)*", prefix, re.ASCII):
        raise HubError(f"{url_prefix} cannot be a URL prefix; write it as /trainhub, in letters, digits, - and _.")
    routes, state, loading = _guarded(token, prefix, hosts, write_token), State(store, watched), threading.Lock()
    add_routes(routes, state)
    add_send_routes(routes, inbox)
    answer = routes.wsgi_app

    @cache
    def pages() -> flask.Flask:
        """Dash loads for the first visitor, since that takes as long as reading a large log."""
        from dashboards.app import add_pages

        add_pages(server := _guarded(token, prefix, hosts, write_token), state, prefix)
        return server

    def dispatch(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        # A proxy may strip the prefix or pass it on.
        if prefix and f"{environ['PATH_INFO']}/".startswith(f"{prefix}/"):
            environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix) or "/"
        if is_route(environ["PATH_INFO"]):
            return answer(environ, respond)
        with loading:
            server = pages()
        return server(environ, respond)

    routes.wsgi_app = dispatch  # type: ignore[method-assign, assignment]
    return routes


def _guarded(token: str | None, prefix: str, hosts: Sequence[str], write_token: str | None) -> flask.Flask:
    server = flask.Flask(__name__, static_folder=None)
    server.config.update(COMPRESS_LEVEL=1, COMPRESS_BR_LEVEL=1, MAX_CONTENT_LENGTH=_LARGEST_BODY)
    Compress(server)
    add_guard(server, token, prefix, hosts, write_token)

    @server.after_request
    def keep_text_as_text(response: flask.Response) -> flask.Response:
        response.headers.update({"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin"})
        return response

    return server


def start(
    store: Store,
    listener: socket.socket,
    token: str | None,
    url_prefix: str,
    hosts: Sequence[str],
    write_token: str | None = None,
    watched: Sequence[str] = (),
    inbox: Inbox | None = None,
) -> tuple[str, str | None]:
    """Serve on a background thread. Returns the URL, and the token if one had to be made up."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    generated = None if token or address.is_loopback else secrets.token_urlsafe(18)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    app = create_app(store, token or generated, url_prefix, hosts, write_token, watched, inbox)
    # waitress saves a whole body before we see it. Up to twice our limit, the refusal is in our words.
    limits = {"threads": _THREADS, "connection_limit": 500, "max_request_body_size": 2 * _LARGEST_BODY}
    server = waitress.create_server(app, sockets=[listener], ident="trainhub", **limits)
    threading.Thread(target=server.run, daemon=True).start()
    shown = socket.gethostname() if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    return f"http://{shown}:{port}/{url_prefix.strip('/')}".rstrip("/") + "/", generated

"""Who may ask, and who may write.

With a token, every route but /healthz needs it or the write token; with none, the Host header must name this machine.
A route that changes the store calls `require_writer` first.
"""

import hmac
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal, Self
from urllib.parse import quote

import flask

from hub.errors import HubError
from hub.plain import to_json

_LOOPBACK = re.compile(r"localhost|127(?:\.\d{1,3}){3}|\[::1\]")
_COOKIE = "trainhub"
_MONTH_S = 30 * 86400
_ASK_FOR_TOKEN = "The token that <code>trainhub serve</code> was given, or printed"
_ASK_FOR_WRITE_TOKEN = "The write token that <code>trainhub serve</code> was given"
_LOGIN = """<!doctype html><html lang="en"><meta charset="utf-8"><title>trainhub</title><link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width,initial-scale=1"><meta name="color-scheme" content="light dark">
<style>body{{font:15px system-ui,sans-serif;display:grid;place-items:center;min-height:90vh;margin:0}}
form{{display:grid;gap:12px;width:min(320px,86vw)}}input,button{{font:inherit;padding:9px 12px;border-radius:8px;
border:1px solid #8888}}button{{background:#2f6fdb;color:#fff;border:0;cursor:pointer}}
p{{color:#d5482f;margin:0}}</style>
<form method="post" action="{action}"><h1>trainhub</h1><label for="token">{asked}</label>
<input id="token" name="token" type="password" autofocus required>{error}
<input type="hidden" name="next" value="{next}"><button>Sign in</button></form></html>"""


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


@dataclass(frozen=True)
class _Key:
    """A token, and the cookie that stands for it in a browser."""

    token: str
    cookie: str
    proof: str

    @classmethod
    def of(cls, token: str, purpose: bytes) -> Self:
        proof = hmac.new(token.encode(errors="replace"), purpose, "sha256").hexdigest()
        # Cookies ignore the port, so two hubs on one host need two names.
        return cls(token, f"{_COOKIE}_{hmac.new(proof.encode(), b'name', 'sha256').hexdigest()[:6]}", proof)

    def is_sent(self) -> bool:
        scheme, _, given = flask.request.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and _same(given, self.token)

    def is_shown(self) -> bool:
        return self.is_sent() or _same(flask.request.cookies.get(self.cookie, ""), self.proof)


@dataclass(frozen=True)
class _Keys:
    read: _Key | None = None
    write: _Key | None = None

    @property
    def all(self) -> list[_Key]:
        return [key for key in (self.read, self.write) if key]


def _keys() -> _Keys:
    keys: _Keys = flask.current_app.extensions.get(__name__, _Keys()) if flask.has_request_context() else _Keys()
    return keys


def access() -> Literal["write", "may_sign_in", "read"]:
    """Of the current request. `may_sign_in`: there is a write token, but this visitor has not shown it."""
    if not (key := _keys().write):
        return "read"
    return "write" if key.is_shown() else "may_sign_in"


def require_writer() -> None:
    """Ends the current request with 401 or 403, unless it may change the store."""
    keys, request = _keys(), flask.request
    if not keys.write:
        flask.abort(_refusal(403, "This server is read-only; start it with --write-token to allow changes."))
    if keys.write.is_sent():
        return
    if not keys.write.is_shown():
        status = 403 if keys.read and keys.read.is_shown() else 401
        flask.abort(_refusal(status, "This needs the write token; sign in with it, or send it as a Bearer token."))
    # A browser also sends the cookie for pages on other ports and subdomains, and a proxy may rewrite Host, so
    # neither SameSite nor Origin will do. Such a page can set these two headers only after a preflight.
    is_ours = request.headers.get("X-Trainhub") == "1" and request.mimetype == "application/json"
    if not is_ours or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        advice = "A change by cookie must come from this server's own pages, as JSON and with `X-Trainhub: 1`."
        flask.abort(_refusal(403, advice))


def _refusal(status: int, error: str) -> flask.Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return flask.Response(to_json({"error": error}), status, headers, mimetype="application/json")


def _form(prefix: str, going_to: str, asked: str, error: str = "", status: int = 401) -> flask.Response:
    page = _LOGIN.format(
        action=f"{prefix}/login", asked=asked, next=escape(going_to), error=error and f"<p>{error}</p>"
    )
    return flask.Response(page, status, {"WWW-Authenticate": "Bearer"})


def _log_in(keys: _Keys, prefix: str) -> flask.Response:
    request = flask.request
    going_to = quote(request.values.get("next", ""), safe=string.punctuation)
    going_to = going_to.removeprefix(prefix) if going_to.startswith(f"{prefix}/") else going_to
    going_to = going_to if re.match(r"/(?![/\\])", going_to) else "/"
    for key in keys.all:
        if _same(request.form.get("token", "").strip(), key.token):
            response = flask.Response(status=303, headers={"Location": prefix + going_to})
            response.set_cookie(key.cookie, key.proof, _MONTH_S, path=prefix or "/", httponly=True, samesite="Lax")
            return response
    may_read = not keys.read or any(key.is_shown() for key in keys.all)
    asked = _ASK_FOR_WRITE_TOKEN if keys.write and may_read else _ASK_FOR_TOKEN
    if request.method == "POST":
        return _form(prefix, going_to, asked, "That is not the token.")
    return _form(prefix, going_to, asked, status=200 if may_read else 401)


def add_guard(
    server: flask.Flask, token: str | None, prefix: str, hosts: Sequence[str], write_token: str | None = None
) -> None:
    if token and token == write_token:
        raise HubError("The token and the write token are the same, so every reader could write; choose two.")
    keys = server.extensions[__name__] = _Keys(
        _Key.of(token, b"trainhub login") if token else None,
        _Key.of(write_token, b"trainhub write") if write_token else None,
    )

    @server.before_request
    def check() -> flask.Response | None:
        request = flask.request
        if request.path == "/healthz":
            return None
        if not keys.read:
            # A page elsewhere can point its own name at 127.0.0.1, but it cannot change the name that it sends.
            host = re.sub(r":\d+$", "", request.headers.get("Host", "").lower())
            if not (_LOOPBACK.fullmatch(host) or host in map(str.lower, hosts)):
                return flask.Response(
                    "This host name is not served; set --token, or --allow-host.\n", 403, mimetype="text/plain"
                )
        if request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers:
            return _refusal(403, "Pages of other origins are not served.")
        if request.path == "/login" and keys.all:
            return _log_in(keys, prefix)
        if not keys.read or any(key.is_shown() for key in keys.all):
            return None
        if "text/html" in request.headers.get("Accept", ""):
            return _form(prefix, request.full_path.rstrip("?"), _ASK_FOR_TOKEN)
        return _refusal(401, "Send the token as `Authorization: Bearer TOKEN`.")

    @server.after_request
    def keep_writers_out_of_frames(response: flask.Response) -> flask.Response:
        """A page that frames ours could steer a writer's clicks. Read-only pages may be embedded."""
        if access() == "write":
            response.headers["X-Frame-Options"] = "SAMEORIGIN"
        return response

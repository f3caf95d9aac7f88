"""Who may ask. With a token, every route but /healthz needs it; with none, the Host header must name this machine."""

import hmac
import re
from collections.abc import Sequence
from html import escape

import flask

_LOOPBACK = re.compile(r"localhost|127(?:\.\d{1,3}){3}|\[::1\]")
_COOKIE = "trainhub"
_MONTH_S = 30 * 86400
_LOGIN = """<!doctype html><html lang="en"><meta charset="utf-8"><title>trainhub</title><link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width,initial-scale=1"><meta name="color-scheme" content="light dark">
<style>body{{font:15px system-ui,sans-serif;display:grid;place-items:center;min-height:90vh;margin:0}}
form{{display:grid;gap:12px;width:min(320px,86vw)}}input,button{{font:inherit;padding:9px 12px;border-radius:8px;
border:1px solid #8888}}button{{background:#2f6fdb;color:#fff;border:0;cursor:pointer}}
p{{color:#d5482f;margin:0}}</style>
<form method="post" action="{action}"><h1>trainhub</h1><label for="token">The token that <code>trainhub serve</code>
was given, or printed</label><input id="token" name="token" type="password" autofocus required>{error}
<input type="hidden" name="next" value="{next}"><button>Sign in</button></form></html>"""


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def add_guard(server: flask.Flask, token: str | None, prefix: str, hosts: Sequence[str]) -> None:
    proof = hmac.new((token or "").encode(errors="replace"), b"trainhub login", "sha256").hexdigest()
    # Cookies ignore the port, so two hubs on one host need two names.
    cookie = f"{_COOKIE}_{hmac.new(proof.encode(), b'name', 'sha256').hexdigest()[:6]}"

    def form(going_to: str, error: str = "") -> flask.Response:
        page = _LOGIN.format(action=f"{prefix}/login", next=escape(going_to), error=error and f"<p>{error}</p>")
        return flask.Response(page, 401, {"WWW-Authenticate": "Bearer"})

    def log_in(token: str) -> flask.Response:
        going_to = flask.request.form.get("next", "")
        going_to = going_to if re.fullmatch(r"/(?![/\\])[!-~]*", going_to) else "/"
        if not _same(flask.request.form.get("token", "").strip(), token):
            return form(going_to, "That is not the token." if flask.request.method == "POST" else "")
        response = flask.Response(status=303, headers={"Location": prefix + going_to})
        response.set_cookie(cookie, proof, _MONTH_S, path=prefix or "/", httponly=True, samesite="Lax")
        return response

    @server.before_request
    def check() -> flask.Response | None:
        request = flask.request
        if request.path == "/healthz":
            return None
        if not token:
            # A page elsewhere can point its own name at 127.0.0.1, but it cannot change the name that it sends.
            host = re.sub(r":\d+$", "", request.headers.get("Host", "").lower())
            if _LOOPBACK.fullmatch(host) or host in map(str.lower, hosts):
                return None
            return flask.Response(
                "This host name is not served; set --token, or --allow-host.\n", 403, mimetype="text/plain"
            )
        if request.path == "/login":
            return log_in(token)
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if (scheme.lower() == "bearer" and _same(given, token)) or _same(request.cookies.get(cookie, ""), proof):
            return None
        if "text/html" in request.headers.get("Accept", ""):
            return form(request.full_path.rstrip("?"))
        refusal = '{"error": "Send the token as `Authorization: Bearer TOKEN`."}'
        return flask.Response(refusal, 401, {"WWW-Authenticate": "Bearer"}, mimetype="application/json")

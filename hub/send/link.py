"""The way to the hub. It follows no redirect, which could take the token elsewhere."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import ssl
import urllib.request
from urllib.error import URLError
from urllib.parse import urlsplit

from hub.errors import HubError
from hub.send import wire

TOKEN_VARIABLE = "TRAINHUB_WRITE_TOKEN"
_TIMEOUT_S = 20.0
_LONGEST_REPLY = 8 << 20
_PASSING = (408, 413, 425, 429)  # and every 5xx; a 413 passes because the next request is smaller


class Away(HubError):
    """The hub gave no answer, and may at the next try."""


class Rejected(HubError):
    """Trying again will not help, unless somebody changes the hub."""


class Link:
    def __init__(self, url: str, token: str) -> None:
        self.url = _checked(url)
        if not re.fullmatch(r"[ -~]+", token):
            raise HubError("The write token has characters that a header cannot carry; choose one in ASCII.")
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/octet-stream"}
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        if self.url.lower().startswith("https:"):
            self._opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context()))

    def post(self, body: bytes) -> bytes:
        """Raises Away or Rejected."""
        try:
            request = urllib.request.Request(self.url + wire.ROUTE, body, self._headers)
            with self._opener.open(request, timeout=_TIMEOUT_S) as response:
                status, reply = response.status, response.read(_LONGEST_REPLY)
                if response.length:
                    raise http.client.IncompleteRead(b"")
        except (OSError, http.client.HTTPException) as error:
            raise self._failure(error.reason if isinstance(error, URLError) else error) from None
        if status == 200:
            return bytes(reply)
        said = _words_in(reply) or response.reason
        if status >= 500 or status in _PASSING:
            raise Away(f"it answered {status}: {said.rstrip('.')}")
        if status == 401:
            said = "That is not the hub's write token."
        elif 300 <= status < 400:
            said = f"It points to {response.headers.get('Location')}; give --to the hub's final address."
        elif status in (404, 405):
            said = "No hub takes logs there; check the URL and its prefix, and that the hub is up to date."
        raise Rejected(f"{self.url} refused the request ({status}). {said}")

    def _failure(self, error: object) -> HubError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return Rejected(
                f"The certificate of {self.url} is not trusted ({error.verify_message.rstrip('.')}); "
                "set SSL_CERT_FILE to a file with your authority's certificate."
            )
        is_cut = isinstance(error, http.client.IncompleteRead)
        return Away("its answer was cut off" if is_cut else str(getattr(error, "strerror", None) or error).lower())


def _checked(url: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query:
            raise HubError(f"--to takes no password or query; put the token in ${TOKEN_VARIABLE}.")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", url):
            return url.partition("#")[0].rstrip("/")
    raise HubError("--to takes the hub's address, such as http://hub:8050 or https://example.org/trainhub.")


def _words_in(reply: bytes) -> str:
    """Of a refusal: the hub's own, or a line of plain text, but not a proxy's page."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(json.loads(reply)["error"])
    text = reply.decode(errors="replace").strip()
    return text if len(text) < 300 and "<" not in text and "\n" not in text else ""

"""Sends one alert to one address: a JSON POST for http(s), and Apprise for everything else."""

import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import replace
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from hub.errors import HubError
from hub.plain import to_json
from hub.words.alerts import Alert

Sender = Callable[[Alert], bool]
_TIMEOUT_S = 5


def label(url: str) -> str:
    """What may be shown of an address: the rest is often a secret."""
    scheme = url.partition("://")[0] if "://" in url else "the"
    return f"{urlsplit(url).hostname}" if scheme in ("http", "https") else f"{scheme} address"


def sender(url: str) -> Sender:
    """Raises HubError for an address that cannot work."""
    if url.startswith(("http://", "https://")):
        try:
            usable = bool(urlsplit(url).hostname) and urlsplit(url).port != 0
        except ValueError:
            usable = False
        if not usable:
            raise HubError("The address given to --notify has no valid host and port; write it as https://host/path.")
        return lambda alert: _post(url, alert)
    try:
        import apprise
    except ImportError:
        raise HubError(
            "--notify needs Apprise for addresses other than http(s); install trainhub's `notify` extra."
        ) from None
    service = apprise.Apprise()
    if not service.add(url):
        raise HubError(f"Apprise does not understand {label(url)} given to --notify; docs/alerts.md has examples.")
    return lambda alert: bool(service.notify(alert.text, alert.title, body_format=apprise.NotifyFormat.TEXT))


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """A redirected POST arrives as a GET with no body, which would count as delivered."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _post(url: str, alert: Alert) -> bool:
    # Chat services that take this JSON read `<!channel>` and links out of `text`.
    body = replace(alert, text=alert.text.replace("<", "‹").replace(">", "›"))
    try:
        request = urllib.request.Request(url, to_json(body).encode(), {"Content-Type": "application/json"})
        with urllib.request.build_opener(_NoRedirect).open(request, timeout=_TIMEOUT_S):
            return True
    except (OSError, ValueError, HTTPException):
        return False

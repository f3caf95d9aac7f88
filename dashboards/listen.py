"""Takes the port before anything heavy loads, so that a port in use is reported at once."""

import errno
import socket

from hub.errors import HubError, reason


def bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise HubError(f"Port {port} is in use; stop what listens there, or choose another with --port.") from None
        raise HubError(f"Cannot listen on {host}:{port} ({reason(error)}); check --host and --port.") from None

"""The routes for senders."""

import json

import flask

from dashboards.guard import require_writer
from hub.ingest.inbox import Inbox
from hub.ingest.unpacking import BadRequest, TooLarge, unpack
from hub.send import wire
from hub.send.bundle import bundle


def add_send_routes(server: flask.Flask, inbox: Inbox | None) -> None:
    @server.get("/send.pyz")
    def sender() -> flask.Response:
        return flask.Response(bundle(), mimetype="application/zip")

    @server.post(wire.ROUTE)
    def receive() -> flask.Response:
        require_writer()
        if inbox is None:
            return flask.make_response({"error": "This server takes no logs; `trainhub serve` does."}, 403)
        try:
            if (flask.request.content_length or 0) > wire.MOST_PACKED:
                raise TooLarge
            answers = inbox.receive(*unpack(flask.request.get_data()))
        except BadRequest as error:
            return flask.make_response({"error": str(error)}, 413 if isinstance(error, TooLarge) else 400)
        return flask.Response(json.dumps({"answers": answers}, default=vars), mimetype="application/json")

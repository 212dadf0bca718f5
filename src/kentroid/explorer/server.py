"""An HTTP server that gives only the user who started it access to one session.

Other local users can connect to a loopback port, so every path starts with a random token. Other websites can send
requests through the browser, so the Host and Origin headers must match this server. Request paths are never resolved
on the file system.
"""

import json
import secrets
import sys
import threading
import traceback
import webbrowser
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import unquote

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.explorer.session import MAX_UPLOAD_BYTES, Session

# The POST routes, and the maximum body size of each.
_MAX_BODY_BYTES = {"action": 1_000_000, "labels": 1_000_000, "upload": MAX_UPLOAD_BYTES}
_MAX_LENGTH_DIGITS = 18  # `int` rejects very long strings, so the digits of Content-Length are counted first.
_TOKEN_BYTES = 24
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ExplorerServer(ThreadingTCPServer):  # `HTTPServer` would block on a reverse DNS lookup of its address.
    """Serves `session` at `url`. Use it as a context manager, and call `serve_forever`. Port 0 selects a free port."""

    allow_reuse_address = sys.platform != "win32"  # On Windows it would let another process bind the same port.
    request_queue_size = 32
    daemon_threads = True

    def __init__(self, session: Session, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _RequestHandler)
        except OSError as error:
            raise InputError(
                t"Cannot listen on port {port}: {error.strerror}. "
                t"Specify another {Parameter('port')}, or omit it to use a free port."
            ) from error
        self.server_port = self.server_address[1]
        self.session = session
        self.lock = threading.Lock()  # guards `session` and the one-time token
        self.token = secrets.token_urlsafe(_TOKEN_BYTES)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"
        self.assets = {
            asset.name: (asset.read_bytes(), _MEDIA_TYPES[extension])
            for asset in (files(__package__) / "page").iterdir()
            if (extension := asset.name.rpartition(".")[2]) in _MEDIA_TYPES
        }
        self._one_time_token = ""

    def open_browser(self) -> None:
        """Open the page with a one-time token, because other users can read the browser's command line."""
        self._one_time_token = secrets.token_urlsafe(_TOKEN_BYTES)
        url = self.url.replace(self.token, self._one_time_token)
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()  # Some browsers block until exit.

    def redeem_one_time_token(self, token: str) -> bool:
        """Return whether `token` is the unused one-time token, and invalidate it if so."""
        with self.lock:
            is_valid = bool(token) and secrets.compare_digest(token.encode(), self._one_time_token.encode())
            if is_valid:
                self._one_time_token = ""
        return is_valid

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # Closing a tab causes a connection error.
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    server: ExplorerServer
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        route = self._authorize_request()
        if route is None:
            return
        if asset := self.server.assets.get(route or "index.html"):
            self._send_content(HTTPStatus.OK, *asset)
        else:
            self._reject_request(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        route = self._authorize_request()
        if route is None:
            return
        if route not in _MAX_BODY_BYTES:
            self._reject_request(HTTPStatus.NOT_FOUND, "There is no such page.")
            return
        body = self._read_body(_MAX_BODY_BYTES[route])
        if body is None:
            return
        session = self.server.session
        if route == "upload":
            file_name = unquote(self.path.partition("?")[2])
            self._run_and_respond(lambda: session.load_upload(file_name, body))
        elif route == "labels":
            self._run_and_respond(session.export_labeled_csv)
        elif (request := _parse_json_object(body)) is None:
            self._reject_request(HTTPStatus.BAD_REQUEST, "The request body must be a JSON object.")
        else:
            self._run_and_respond(lambda: session.perform_action(request), request.get("version"))

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because request paths contain the token."""

    def _authorize_request(self) -> str | None:
        """Return the path after the token, or None after sending a redirect or a rejection."""
        server = self.server
        host = self.headers.get("Host", "")
        token, slash, route = self.path.partition("?")[0].removeprefix("/").partition("/")
        allowed_hosts = (f"127.0.0.1:{server.server_port}", f"localhost:{server.server_port}")
        allowed_origins = [f"http://{host}"] if self.command == "POST" else [f"http://{host}", None]
        if host in allowed_hosts and self.headers.get("Origin") in allowed_origins:
            is_session_token = secrets.compare_digest(token.encode(), server.token.encode())
            if is_session_token and slash:
                return route
            if is_session_token or server.redeem_one_time_token(token):
                self._send_content(HTTPStatus.SEE_OTHER, b"", "text/plain", Location=f"/{server.token}/")
                return None
        self._reject_request(HTTPStatus.FORBIDDEN, "Open the complete URL that `kentroid explore` printed.")
        return None

    def _read_body(self, max_bytes: int) -> bytes | None:
        """Return the request body, or None after sending a rejection."""
        length = self.headers.get("Content-Length", "")
        if not (length.isascii() and length.isdigit()):
            self._reject_request(HTTPStatus.LENGTH_REQUIRED, "The request must have a valid Content-Length header.")
        elif len(length) > _MAX_LENGTH_DIGITS or int(length) > max_bytes:
            self._reject_request(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The request exceeds {max_bytes:,} bytes.")
        elif len(body := self.rfile.read(int(length))) < int(length):
            self._reject_request(HTTPStatus.BAD_REQUEST, "The request body is truncated. Send it again.")
        else:
            return body
        return None

    def _run_and_respond(self, operation: Callable[[], bytes | None], client_version: object = None) -> None:
        """Send the CSV file that `operation` returns, or else the state. An error is reported within the state."""
        csv_content = None
        error_message = None
        with self.server.lock:
            try:
                csv_content = operation()
            except InputError as error:
                error_message = error.message.render(Parameter.format_option)
            except Exception as error:
                traceback.print_exc()
                error_message = f"Internal error ({type(error).__name__}). The traceback is in the terminal."
            state = None if csv_content else self.server.session.build_state(client_version) | {"error": error_message}
        if csv_content:
            self._send_content(HTTPStatus.OK, csv_content, "text/csv")
        else:
            self._send_content(HTTPStatus.OK, json.dumps(state, allow_nan=False).encode(), "application/json")

    def _reject_request(self, status: HTTPStatus, reason: str) -> None:
        self._send_content(status, reason.encode(), "text/plain")

    def _send_content(self, status: HTTPStatus, body: bytes, media_type: str, **extra_headers: str) -> None:
        self.send_response(status)
        content_headers = {"Content-Type": f"{media_type}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (content_headers | _SECURITY_HEADERS | extra_headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _parse_json_object(body: bytes) -> dict[str, Any] | None:
    try:
        request = json.loads(body)
    except ValueError, RecursionError:
        return None
    return request if isinstance(request, dict) else None

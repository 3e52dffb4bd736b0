"""A static file server for one folder, with the right types, compression and revalidation."""

import errno
import gzip
import mimetypes
import os
import socket
import sys
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import quote, unquote

from qship import BadInputError

# Not left to `mimetypes`, which on Windows reads the registry and may call a script plain text.
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".txt": "text/plain; charset=utf-8",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".wasm": "application/wasm",
    ".tflite": "application/octet-stream",
}


class SiteServer(ThreadingTCPServer):
    """Takes the port at once, so that a busy one is reported before any export. Set `root` before serving."""

    root: Path
    daemon_threads = True
    request_queue_size = 64
    allow_reuse_address = os.name != "nt"  # There it would let two servers share a port.

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise BadInputError(
                    f"Port {port} is in use, perhaps by another demo.",
                    "Stop that program, or choose another port with --port (0 picks a free one).",
                ) from None
            raise BadInputError(
                f"Cannot listen on {host}, port {port}: {error.strerror}.", "Check --host and --port."
            ) from None
        host = "localhost" if host in ("", "0.0.0.0", "::") else host
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A closed tab is no news.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: SiteServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        address = unquote(self.path.partition("?")[0])
        try:
            path = self._find(address + "index.html" if address.endswith("/") else address)
            if path.is_dir():
                self._send(HTTPStatus.FOUND, {"Location": f"./{quote(address.rpartition('/')[2])}/"})
                return
            status, headers, body = self._read(path)
        except (OSError, ValueError, RuntimeError):
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._send(status, headers, body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal keeps showing the address."""

    def _find(self, address: str) -> Path:
        """Raises ValueError for a hidden file, and for anything outside the folder, through links too."""
        if "\\" in address or ":" in address:  # Windows reads these as drives and network shares.
            raise ValueError(address)
        path = (self.server.root / address.lstrip("/")).resolve(strict=True)
        hidden = any(part.startswith(".") for part in path.relative_to(self.server.root).parts)
        if hidden or not (path.is_file() or path.is_dir()):
            raise ValueError(address)
        return path

    def _read(self, path: Path) -> tuple[HTTPStatus, dict[str, str], bytes]:
        found = path.stat()
        tag = f'W/"{found.st_mtime_ns:x}-{found.st_size:x}"'
        headers = {"ETag": tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
        if self.headers.get("If-None-Match") == tag:
            return HTTPStatus.NOT_MODIFIED, headers, b""
        guess = mimetypes.guess_type(path.name)[0] or "application/octet-stream"
        headers |= {
            "Content-Type": CONTENT_TYPES.get(path.suffix, guess),
            "X-Content-Type-Options": "nosniff",
        }
        if path.suffix in CONTENT_TYPES and "gzip" in self.headers.get("Accept-Encoding", ""):
            return HTTPStatus.OK, headers | {"Content-Encoding": "gzip"}, _compressed(path, tag)
        return HTTPStatus.OK, headers, path.read_bytes()

    def _send(self, status: HTTPStatus, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if status != HTTPStatus.NOT_MODIFIED:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@lru_cache(maxsize=64)
def _compressed(path: Path, tag: str) -> bytes:
    """`tag` changes with the file, so a rebuilt one is compressed afresh."""
    return gzip.compress(path.read_bytes(), compresslevel=6, mtime=0)

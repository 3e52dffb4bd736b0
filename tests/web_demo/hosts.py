"""A host on this computer that fails in the ways that real ones do."""

import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.web_demo.support import serving
from web_demo.server import CONTENT_TYPES

EVERY_FILE = "*"


def send(handler, path, share=1.0, with_length=True):
    content = path.read_bytes()
    handler.send_response(200)
    handler.send_header("Content-Type", CONTENT_TYPES[path.suffix])
    handler.send_header("ETag", f'W/"{path.stat().st_mtime_ns:x}-{len(content):x}"')  # As the server has it.
    handler.send_header("Connection", "close")
    if with_length:
        handler.send_header("Content-Length", str(len(content)))
    handler.end_headers()
    handler.wfile.write(content[: int(len(content) * share)])


def breaks_off(handler, path):
    send(handler, path, 0.5)


def ends_early(handler, path):
    """With no length given, the browser takes the half for the whole."""
    send(handler, path, 0.5, with_length=False)


def stalls(handler, path):
    send(handler, path, 0.5)
    hangs(handler, path)


def hangs(handler, path):
    handler.server.recovered.wait()


def is_overloaded(handler, path):
    handler.send_error(503)


@contextmanager
def bad_host(folder):
    """Serves `folder` well, except inside `with host.failing(fault, *names)`."""
    with serving(folder) as host:
        faults = {}

        class Handler(host.RequestHandlerClass):
            def do_GET(self):
                name = urlsplit(self.path).path[1:] or "index.html"
                if fault := faults.get(name, faults.get(EVERY_FILE)):
                    self.close_connection = True
                    fault(self, host.root / name)
                else:
                    super().do_GET()

        @contextmanager
        def failing(fault, *names):
            host.recovered = threading.Event()
            faults.update(dict.fromkeys(names, fault))
            try:
                yield
            finally:
                faults.clear()
                host.recovered.set()

        host.RequestHandlerClass, host.failing, host.faults = Handler, failing, faults
        yield host

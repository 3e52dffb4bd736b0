"""Small networks with a plain meaning, and a visitor of their NAME.html."""

import threading
import wave
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from PIL import Image
from torch import nn

from qship import NotInstalledError
from tests.browser_support import skip_outside_ci
from tests.conftest import ROOT

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}
WIDTH, HEIGHT = 96, 64
RATE = 16000


class Classifier(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 8, 8), nn.Linear(64, classes)

    def forward(self, picture):
        return {"logits": 4 * self.head(self.conv(picture).relu().flatten(1))}


class Detector(nn.Module):
    """A YOLOv8 head, with a box for each cell of 8 pixels. The classes are red, green and blue."""

    def __init__(self):
        super().__init__()
        y, x = torch.meshgrid(torch.arange(4.0), torch.arange(4.0), indexing="ij")
        boxes = torch.stack([8 * x + 4, 8 * y + 4, torch.full_like(x, 8), torch.full_like(x, 6)])
        self.register_buffer("boxes", boxes.reshape(1, 4, 16))

    def forward(self, picture):
        cells = nn.functional.avg_pool2d(picture, 8).flatten(2)
        return torch.cat([self.boxes, (8 * (cells - cells.mean(1, keepdim=True)) - 3).sigmoid()], 1)


class Bright(nn.Module):
    def forward(self, grey):
        return {"mask": (6 * nn.functional.avg_pool2d(grey, 2)).sigmoid()}


class Colours(nn.Module):
    """The classes of a pixel are red, green and blue."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1, bias=False)
        self.conv.weight.data = (2 * torch.eye(3) - 0.5).reshape(3, 3, 1, 1)

    def forward(self, picture):
        return {"classes": self.conv(picture)}


class VoiceDetector(nn.Module):
    """It smooths the energy at 1 kHz, so it answers only to sound of the right rate and level."""

    def __init__(self):
        super().__init__()
        phase = 2 * torch.pi * 1000 * torch.arange(320) / RATE
        self.register_buffer("basis", torch.stack([phase.sin(), phase.cos()], 1) / 160)

    def forward(self, sound, state):
        energy = 0.5 * state + 0.5 * (sound @ self.basis).square().sum(1, keepdim=True)
        return {"speech": (20 * energy - 2).sigmoid(), "next": energy}


def picture():
    """A dull ramp with a red and a blue patch, which lie in the middle square."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    pixels = np.stack([60 + x // 2, 90 + y // 2, 70 + x // 4], -1).astype(np.uint8)
    pixels[16:32, 32:48], pixels[48:, 64:80] = (230, 30, 30), (40, 40, 210)
    return Image.fromarray(pixels)


def write_video(path, image):
    """One frame of Y4M, in the limited range of BT.601."""
    luma, blue, red = np.moveaxis(np.asarray(image.convert("YCbCr"), float), -1, 0)
    planes = [16 + luma * 219 / 255, *(128 + (x[::2, ::2] - 128) * 224 / 255 for x in (blue, red))]
    head = f"YUV4MPEG2 W{image.width} H{image.height} F15:1 Ip A1:1 C420jpeg\nFRAME\n"
    path.write_bytes(head.encode() + b"".join(np.rint(x).astype(np.uint8).tobytes() for x in planes))


def tone(hertz, rate, seconds=1.0):
    return np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def write_sound(path, channels, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(np.stack(channels, 1) * 2**15).astype("<i2").tobytes())
    return path


@contextmanager
def caching_host(folder):
    """Gives its address. Like a CDN, it lets a browser keep every file but a page."""

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Cache-Control", "no-store" if self.path.endswith(".html") else "max-age=3600")
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


class Visitor:
    def __init__(self, browser, **options):
        self.context = browser.new_context(**options)
        self.page, self.requests, self.errors = self.context.new_page(), [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(error.message))

    def open(self, address):
        self.page.goto(address)
        return self.verdict()

    def verdict(self):
        return self.page.wait_for_selector("#verdict[class]").inner_text()

    def give(self, path, until="The model"):
        self.page.set_input_files("input[type=file]", path)
        self.wait(until)

    def wait(self, words):
        self.page.locator("#message", has_text=words).wait_for()

    def choose(self, label, value):
        """Waits until the results have followed."""
        self.page.evaluate("document.getElementById('message').textContent = ''")
        self.page.get_by_label(label).select_option(value)
        self.wait("The model")

    def rows(self):
        """Gives the heading of each row of the results, and its figures."""
        return self.page.evaluate(
            """[...document.querySelectorAll("#results tbody tr")].map(row => [
                 row.cells[0].innerText.trim(),
                 ...[...row.querySelectorAll("data")].map(x => Number(x.value))])""",
        )

    def colour_at(self, x, y):
        """Reads the canvas at a pixel of the picture."""
        return np.array(
            self.page.eval_on_selector(
                "canvas.picture",
                """(on, [x, y]) =>
                     [...on.getContext("2d").getImageData(x * on.width, y * on.height, 1, 1).data]""",
                [x / WIDTH, y / HEIGHT],
            )[:3]
        )

    def faults(self):
        """Gives what axe finds, and whether the page scrolls sideways."""
        axe = ROOT / "node_modules" / "axe-core" / "axe.min.js"
        with skip_outside_ci():
            if not axe.exists():
                raise NotInstalledError("axe-core is not installed: run `npm ci`.")
        self.page.add_script_tag(path=axe)
        found = self.page.evaluate("axe.run().then(r => r.violations.map(v => [v.id, v.nodes[0].html]))")
        overflows = self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
        return [*found, "overflow"] if overflows else found

"""Take the README's picture of the demo: a desktop in light beside a phone in dark.

python -m benchmarks.web_demo_screenshot docs/images/demo.png
"""

import argparse
import base64
import tempfile
from pathlib import Path
from typing import Literal

from benchmarks.web_demo_visit import hosting
from qship.runtimes.browser.chromium import shared_browser
from web_demo.cli import main as web_demo

HEIGHT = 850
FINISHED = "23345444555"
SHEET = """<!doctype html><style>
    body {{ display: flex; align-items: start; gap: 24px; width: fit-content; margin: 0; }}
    img {{ border: 1px solid #8892ad; border-radius: 18px; }}
</style><img src="{}"><img src="{}">"""


def shoot(url: str, width: int, scheme: Literal["light", "dark"], buttons: list[str]) -> str:
    page = shared_browser().new_page(
        viewport={"width": width, "height": HEIGHT}, color_scheme=scheme, reduced_motion="reduce"
    )
    page.goto(url)
    page.wait_for_selector("#check[data-state=passed]")
    for button in buttons:
        page.dispatch_event(f"{button}:not([aria-disabled=true])", "click")
    page.wait_for_selector(".hinted")
    return f"data:image/png;base64,{base64.b64encode(page.screenshot()).decode()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as folder:
        if status := web_demo(["build", "-o", folder], "web_demo"):
            return status
        with hosting(Path(folder)) as server:
            desktop = shoot(f"{server.url}#moves=443254453556", 990, "light", ["#values", "#hint"])
            phone = shoot(f"{server.url}#moves={FINISHED}", 360, "dark", ["#analyse"])
    page = shared_browser().new_page(viewport={"width": 2 * HEIGHT, "height": 2 * HEIGHT})
    page.set_content(SHEET.format(desktop, phone))
    page.locator("body").screenshot(path=output, omit_background=True)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())

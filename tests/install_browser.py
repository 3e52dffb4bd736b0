"""`make test` runs this: install the browsers that are missing."""

import os
import shutil
import subprocess
import sys

from qship import NotInstalledError
from qship.runtimes.browser import chromium
from qship.runtimes.browser.firefox import FIREFOX
from qship.runtimes.browser.webkit import WEBKIT


def has_chromium():
    try:
        return bool(chromium.shared_browser())
    except NotInstalledError:
        return False
    finally:
        chromium.shut_down()


def apt_get(*words, check=True):
    settings = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "-y", "-qq", *words], check=check, env=settings)


if __name__ == "__main__":
    found = {
        "chromium": has_chromium(),
        "firefox-esr": FIREFOX.find(),
        "--no-install-recommends webkit2gtk-driver xvfb xauth": WEBKIT.find() and shutil.which("xvfb-run"),
    }
    if shutil.which("apt-get") and os.geteuid() == 0 and not all(found.values()):
        apt_get("update")
        for packages in (name for name, there in found.items() if not there):
            # Not every distribution has each. The tests then skip with the reason, or fail in CI.
            apt_get("install", *packages.split(), check=False)
    if not found["chromium"] and not has_chromium():
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)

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
    found = {"chromium": has_chromium(), "firefox-esr": FIREFOX.find()}
    missing = [package for package, there in found.items() if not there]
    has_webkit = WEBKIT.find() and shutil.which("xvfb-run")
    if not shutil.which("apt-get") or os.geteuid() != 0:
        if "chromium" in missing:
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
    elif missing or not has_webkit:
        apt_get("update")
        apt_get("install", *missing)
        # Its tests skip without it.
        apt_get("install", "--no-install-recommends", "webkit2gtk-driver", "xvfb", "xauth", check=False)

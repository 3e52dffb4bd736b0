"""`make test` runs this: install Chromium if there is none."""

import os
import shutil
import subprocess
import sys

from qship import NotInstalledError
from qship.runtimes.browser import chromium

if __name__ == "__main__":
    try:
        chromium.shared_browser()
    except NotInstalledError:
        chromium.shut_down()
        if shutil.which("apt-get") and os.geteuid() == 0:
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            subprocess.run(
                ["apt-get", "install", "-y", "-qq", "chromium"],
                check=True,
                env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
            )
        else:
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)

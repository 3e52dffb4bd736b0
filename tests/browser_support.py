import os

import pytest

from qship import NotInstalledError
from verify._browser import chromium, npm


def browser_for_tests(*packages):
    """The body of a fixture. A missing browser skips the tests on a laptop and fails them in CI."""
    try:
        browser = chromium.shared_browser()
        for package in packages:
            npm.fetch(package)
    except NotInstalledError as error:
        chromium.shut_down()
        if os.environ.get("CI"):
            raise
        pytest.skip(error.cause)
    yield browser
    chromium.shut_down()

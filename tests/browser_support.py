import os
from contextlib import contextmanager

import pytest

from qship import NotInstalledError
from qship.runtimes.browser import chromium, npm


@contextmanager
def skip_outside_ci():
    """A missing browser or npm skips the tests on a laptop and fails them in CI."""
    try:
        yield
    except NotInstalledError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(error.cause)


@contextmanager
def skip_where_allowed(engine):
    """WebKitGTK is for Linux only, and may be missing in CI too."""
    with skip_outside_ci():
        try:
            yield
        except NotInstalledError as error:
            if engine != "webkit":
                raise
            pytest.skip(error.cause)


def browser_for_tests(*packages, flags=()):
    """The body of a fixture. With `flags`, it gives a browser of its own."""
    with skip_outside_ci():
        for package in packages:
            npm.fetch(package)
        browser = chromium.shared_browser()
    if flags:
        path = chromium.CHROMIUM.find()
        browser = browser.browser_type.launch(executable_path=path, args=[*chromium.FLAGS, *flags])
    yield browser
    chromium.shut_down()

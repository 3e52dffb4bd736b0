import shutil
from contextlib import ExitStack

import pytest

from qship.runtimes.browser import npm
from qship.runtimes.toolchain import zig
from tests.browser_support import browser_for_tests, skip_outside_ci
from tests.web_demo.support import Modules, Visitor, build, serving, write_linear


@pytest.fixture(scope="module")
def browser():
    yield from browser_for_tests()


@pytest.fixture(scope="session")
def litert_js():
    with skip_outside_ci():
        return npm.fetch(npm.LITERT_JS)


@pytest.fixture(scope="session")
def sites(tmp_path_factory, litert_js):
    """The linear opponent's site for each engine."""
    with skip_outside_ci():
        zig()
    folder = tmp_path_factory.mktemp("linear")
    sites = {engine: folder / engine / "my games" / "site" for engine in ("compiled", "litert")}
    for engine, site in sites.items():
        assert build(write_linear(folder / "linear.tflite"), "-o", site, "--engine", engine) == 0
    return sites


@pytest.fixture
def engine():
    """Tests that hold for both are marked `on_both_engines`."""
    return "compiled"


@pytest.fixture
def linear_site(sites, engine):
    return sites[engine]


@pytest.fixture
def url(linear_site):
    """Under a sub-path, as on most static hosts."""
    with serving(linear_site.parent.parent) as server:
        yield f"{server.url}my%20games/site/"


@pytest.fixture
def site_copy(linear_site, tmp_path):
    return shutil.copytree(linear_site, tmp_path / "site")


@pytest.fixture
def modules(visit):
    """Opens a site's folder with the page's sources beside it, and calls them there."""
    with ExitStack() as stack:
        yield lambda site: Modules(visit().page, stack.enter_context(serving(site)).url)


@pytest.fixture
def visit(browser):
    """Makes visitors. An error in the console fails the test, unless the test has cleared it."""
    visitors = []

    def make(**options):
        visitors.append(Visitor(browser, **options))
        return visitors[-1]

    yield make
    for visitor in visitors:
        visitor.context.close()
    assert [error for visitor in visitors for error in visitor.errors] == []

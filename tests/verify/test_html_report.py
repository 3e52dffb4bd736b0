"""The HTML report, as a browser shows it on a small phone."""

import io
import re
from base64 import b64decode
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from export.project.checking import Checked
from export.project.reports import as_html as project_html
from qship.formats.onnx_file import onnx_contract, record_contract
from tests.browser_support import browser_for_tests
from tests.export.networks import Net
from verify.reports.data import report_data
from verify.reports.page import as_html
from verify.reports.text import table_row

SAMPLES = np.random.default_rng(0).standard_normal((64, 8), np.float32)
CUT_OFF = """() => [...document.querySelectorAll("main *")].filter((each) => {
    const box = each.getBoundingClientRect();
    const scrolls = each.offsetWidth && each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    return box.right > innerWidth || box.left < 0 || scrolls;
}).map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    yield from browser_for_tests()


@pytest.fixture
def show(browser, tmp_path):
    """Open a page with every part unfolded, and see that it is whole and stands alone."""
    context = browser.new_context(viewport={"width": 320, "height": 568})

    def shown(html):
        (path := tmp_path / "report.html").write_text(html, encoding="utf-8")
        page, events = context.new_page(), []
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
        assert page.evaluate(CUT_OFF) == []
        assert events == [path.as_uri()]
        return page

    yield shown
    context.close()


@pytest.fixture
def compare(ship, check):
    """Check a file of the function `wrong`, which claims this precision, against the function `right`."""

    def compared(right, wrong, samples=SAMPLES, precision="fp32", **keywords):
        shapes = [(1, *samples.shape[1:])]
        path = ship(Net(wrong), target="onnx", input_shapes=shapes, verify=False).path
        model = onnx.load(path)
        record_contract(model, replace(onnx_contract(model), precision=precision))
        onnx.save(model, path)
        return check(Net(right), path, input_shapes=shapes, inputs={"x": samples}, **keywords)

    return compared


def rule(page, name):
    """Give the result, what was found and the limit."""
    return page.locator("table.rules tr", has_text=name).locator("td").all_inner_texts()


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd").inner_text().splitlines()[0].strip()


def test_a_pass_over_its_atol_shows_what_allowed_it(compare, show):
    page = show(as_html(compare(lambda x: 100 * x, lambda x: 100.5 * x, atol=0.01, rtol=0.01)))
    assert page.inner_text("h1").startswith("Passed")
    assert float(fact(page, "Largest error")) > float(fact(page, "atol")) == float(fact(page, "rtol")) == 0.01
    result, found, _ = rule(page, "Values are close")
    error, allowed = map(float, re.search(r"off by (\S+), where (\S+) is allowed", found).groups())
    assert (result, 0.01 < error < allowed) == ("pass", True)
    assert page.locator(".fail, .bad, img").count() == 0


@pytest.mark.parametrize("spoil", [torch.sqrt, lambda x: x / (x > 0)], ids=["nan", "infinity"])
def test_nan_and_infinity_are_no_match(compare, show, spoil):
    report = compare(lambda x: x.abs(), lambda x: torch.where(x > 0, x, spoil(x)))
    page = show(as_html(report))
    assert (fact(page, "Largest error"), fact(page, "Mean error")) == ("NaN/inf", "NaN/inf")
    result, found, _ = rule(page, "Values are numbers")
    assert (result, found.split()[0]) == ("FAIL", str((SAMPLES < 0).sum()))
    assert page.locator("rect.bad").count() == 1
    assert page.locator(".cross").count() + page.locator("circle.file").count() == 8
    assert page.locator(".cross").count() > 0
    assert "100.0%" not in table_row(report.results[0])
    assert report_data(report)["results"][0]["outputs"][0]["mean_error"] == np.inf


def test_an_output_that_was_never_compared_shows_no_errors(compare, show):
    report = compare(lambda x: x, lambda x: x[:, :4])
    page = show(as_html(report))
    assert page.inner_text("h1").startswith("Failed")
    assert page.locator("dt:text-is('Largest error'), rect").count() == 0
    assert set(table_row(report.results[0])[3:]) == {"-"}


def test_the_lost_slice_is_drawn(compare, show):
    sizes, kept = torch.tensor([[300.0]] * 4 + [[0.1]] * 2), torch.tensor([[1.0]] * 5 + [[0.0]])
    samples = np.random.default_rng(0).standard_normal((64, 6, 40), np.float32)
    page = show(as_html(compare(lambda x: x * sizes, lambda x: x * sizes * kept, samples, "int8")))
    assert "“What varies is kept”" in page.inner_text("details")
    assert rule(page, "What varies is kept")[0] == "FAIL"
    assert rule(page, "Values are close")[0] == "pass"
    bars, values = page.locator("figure").all()[:2]
    assert [bar.get_attribute("class") for bar in bars.locator("rect").all()] == ["bar"] * 5 + ["bad"]
    assert "output[:, 5, :]" in values.inner_text()
    assert len({dot.get_attribute("cy") for dot in values.locator("circle.file").all()}) == 1


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_worst_picture_is_shown_in_its_own_colours(compare, show, channels_last):
    pixels = np.random.default_rng(0).integers(0, 200, (8, 12, 20, 3), np.uint8)
    pixels[5, 3, 4] = 255
    mean, std = (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)
    samples = ((pixels / 255 - mean) / std).astype(np.float32)
    samples = samples if channels_last else samples.transpose(0, 3, 1, 2)
    report = compare(lambda x: x + 0, lambda x: x.clamp(max=1.7), samples, pixel_mean=mean, pixel_std=std)
    image = show(as_html(report)).locator("img")
    assert image.evaluate("(each) => [each.naturalWidth, each.naturalHeight]") == [20, 12]
    shown = Image.open(io.BytesIO(b64decode(image.get_attribute("src").partition(",")[2])))
    assert (np.asarray(shown) == pixels[5]).all()


def test_names_stay_text_and_are_never_cut(compare, show):
    name = '<i onclick="x">[&amp;' + "n" * 90
    report = compare(lambda x: {name: x}, lambda x: {name: x.relu()})
    report.warnings.append(name)
    checked = Checked(name, name, 1, [name], report=report)
    for html in (as_html(report), project_html([checked])):
        page = show(html)
        assert page.locator("i").count() == 0
        assert f"Errors in {report.results[0].outputs[0].name}" in page.inner_text("main")
        assert f"Warning: {name}" in page.inner_text("main")

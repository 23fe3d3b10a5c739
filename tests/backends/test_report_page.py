"""report.html in a real browser."""

import os

import numpy as np
import pytest

import nncc
from nncc.backends.memory_map import memory_map
from support.nets import Net, int8_model
from support.programs import tool


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium", "google-chrome")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ("headless", "disable-gpu", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def show(model, **options):
        compiled = nncc.compile(model, **options)
        compiled.save(tmp_path / "out")
        browser.get((tmp_path / "out" / "report.html").replace(tmp_path / "alone.html").as_uri())
        assert browser.get_log("browser") == []
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        return compiled.report

    return show


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def texts(browser, selector):
    return [element.get_attribute("textContent") for element in find(browser, selector)]


def test_it_shows_the_budgets_and_sorts_the_layers(browser, show, models):
    report = show(models / "fashion_int8.onnx", ram=32768, flash=131072)
    ram = report["arena_bytes"] + report["stack_bytes"]
    assert f"{ram:,} bytes, {ram / 32768:.1%} of 32,768" in texts(browser, ".card p")

    cycles = [f"{count:,}" for count in sorted(layer["cycles"] for layer in report["layers"])]
    for expected in (cycles[::-1], cycles):
        find(browser, "#layers th")[8].click()
        assert texts(browser, "#layers td:nth-child(9)") == expected

    (clock,) = find(browser, "#clock")
    clock.clear()
    clock.send_keys("1000")
    assert texts(browser, "#time") == [f"{report['cycles'] / 1e6:.2f}"]
    assert len(find(browser, ".map path")) > len(report["layers"]) / 2


def test_a_picture_shows_where_the_zeros_are(browser, show):
    net = Net()
    weights = net.normal(8, 8) * np.tri(8, dtype=np.float32)
    show(net.model(net.Gemm(net.input([1, 8]), weights, transB=1)))
    pixels = browser.execute_script("""
        const picture = document.querySelector("#sparsity img"), canvas = new OffscreenCanvas(8, 8).getContext("2d");
        canvas.drawImage(picture, 0, 0);
        return [...canvas.getImageData(0, 0, 8, 8).data];
    """)
    np.testing.assert_array_equal(np.reshape(pixels[::4], (8, 8)) == 255, weights == 0)


def test_it_shows_the_accelerator(browser, show):
    report = show(int8_model(), target="npu")
    assert texts(browser, "#accelerator td:first-child") == [*(x["name"] for x in report["layers"]), "total"]
    assert 0 < float(texts(browser, "#accelerator td:nth-child(2)")[-1].rstrip("%")) <= 100
    assert any("stall" in text for text in texts(browser, ".cause"))


def test_a_loop_has_its_own_rows_and_map(browser, show):
    net = Net()
    report = show(net.model(net.RNN(net.input([5, 1, 3]), net.normal(1, 4, 3), net.normal(1, 4, 4), hidden_size=4)))
    assert len(find(browser, "#layers tbody tr")) > len(report["layers"])
    assert any("Inside" in text for text in texts(browser, ".map figcaption"))


def test_hostile_names_stay_text(browser, show, hostile_model, hostile_name):
    show(hostile_model)
    assert browser.title == "model: nncc report"
    assert texts(browser, "#interface .text")[0] == hostile_name
    assert hostile_name in texts(browser, "#layers details div")


@pytest.mark.parametrize("goal", ["speed", "ram"])
def test_the_map_never_gives_a_byte_two_owners(models, goal):
    """Only a layer's result may begin while its input still lies there."""
    program = nncc.compile(models / "fashion_int8.onnx", optimize=goal).plan.program
    patches = memory_map(program)
    starts = sorted({patch.start for patch in patches})
    assert max(patch.addresses.stop for patch in patches) <= program.arena_bytes
    for now in starts:
        held = np.zeros(program.arena_bytes, int)
        for patch in patches:
            held[patch.addresses.start : patch.addresses.stop] += patch.start < now < patch.end
        assert held.max() <= 1

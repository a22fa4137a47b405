import html
from xml.etree import ElementTree

import numpy as np
import pytest

from kernelwatch_dashboard.drawing import render
from kernelwatch_dashboard.figures import RooflineFigure
from kernelwatch_dashboard.roofline import Roofline
from tests.dashboard.lab import COMMITS
from tests.kernelwatch.test_changes import COUNT, level, switch, write


@pytest.fixture
def plot(cli, lab, tmp_path):
    return lambda name, *options: cli("plot", lab.root, "--out", tmp_path / name, *options)


def words_of(path):
    """Text is drawn as outlines, which need no font, and repeated in comments."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return html.unescape(" ".join(node.text for node in ElementTree.parse(path, parser).iter(ElementTree.Comment)))


def test_a_history_shows_the_contenders_and_the_change(plot, lab, tmp_path):
    assert plot("figure.svg", "--bench", "softmax").returncode == 0
    words = words_of(tmp_path / "figure.svg")
    for word in "kernels.track_softmax", "solder", "eager", "inductor", "µs", "+20.0%", lab.short(COMMITS - 1):
        assert word in words


@pytest.mark.parametrize(
    ("series", "facts", "words"),
    [
        ({"s.a": {1: level(), 2: level((20, 2), noise=0)}}, None, ["+100.0%"]),
        ({"s.a": level() * np.linspace(1, 1.2, COUNT)}, None, ["drift"]),
        ({"s.a": level((20, 2))}, {"torch": switch(20, "2.8", "2.9")}, ["code+toolchain"]),
        ({"s.a": {"it's": level(), "plain": level(seed=1)}}, None, ["it's", "plain"]),
    ],
)
def test_a_figure_says_what_the_page_says(cli, tmp_path, series, facts, words):
    assert cli("plot", write(tmp_path / "results", series, facts), "--out", tmp_path / "a.svg").returncode == 0
    assert set(words) <= set(words_of(tmp_path / "a.svg").split())


def test_a_name_with_markup_stays_text(plot, tmp_path):
    assert plot("figure.svg", "--bench", "^odd").returncode == 0
    assert "odd.time_<img src=x" in words_of(tmp_path / "figure.svg")


def test_ceilings_that_lie_close_share_a_label(tmp_path):
    peaks = {"float32": 5e13, "float16": 6e14, "bfloat16": 6.3e14}
    figure = RooflineFigure("title", "", Roofline(3e12, peaks, None, None), {"ours": [("add", 1, 1e12)]})
    (tmp_path / "roof.svg").write_bytes(render(figure, "svg"))
    assert " bfloat16 630 TFLOP/s · float16 600 TFLOP/s   float32 50 TFLOP/s " in words_of(tmp_path / "roof.svg")


@pytest.mark.parametrize(("name", "start"), [("roof.PNG", b"\x89PNG"), ("roof.pdf", b"%PDF")])
def test_the_name_decides_the_format(plot, tmp_path, name, start):
    assert plot(name, "--roofline").returncode == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["figure.gif"], "must end in .svg, .png or .pdf"),
        (["figure.svg", "--bench", "("], "'(' is not a regular expression"),
        (["figure.svg", "--bench", "grid"], "140 series match, and a figure holds 8"),
        (["figure.svg", "--bench", "odd|guard"], "differ in unit"),
        (["figure.svg", "--bench", "nothing"], "no series that has a value matches"),
        (["figure.svg", "--on", "laptop"], "no result comes from laptop"),
        (["figure.svg", "--roofline", "--on", "cpu-box"], "roofline on record"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused_with_the_cause(plot, tmp_path, arguments, cause):
    done = plot(*arguments)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert cause in done.stderr

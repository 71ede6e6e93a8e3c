import re

import pytest
from rich.console import Console

from ape.report.html.page import sweep_page
from ape.report.sweep_table import render_sweep
from tests.made_up_sweeps import sweep_of, transformer
from tests.report.examples import HOSTILE


def test_each_setting_has_three_charts_with_their_boundaries():
    text = sweep_page(sweep_of({"batch": [1, 4, 16, 64], "tokens": [128, 4096]}))
    captions = re.findall(r"<figcaption.*?<bdi>(.*?)</bdi>", text)
    assert captions == ["Time", "Throughput: batch × tokens per second", "Peak memory"] * 2
    memory = text.split("<figure>")[3]
    assert memory.count("point too-large") == 2
    [capacity] = re.findall(r'class="capacity" d="M60 ([\d.]+)', memory)
    [crossing] = re.findall(r'class="mark fits" d="M[\d.]+ ([\d.]+)', memory)
    assert float(crossing) == pytest.approx(float(capacity), abs=2)
    assert "mark launches" in memory


def sweep_with(text):
    def build(batch, **_):
        return text if batch == 8 else transformer(batch)

    return sweep_of({"batch": [2, 4, 8], f"a{text}": [text, "b"], f"n{text}": [1, 2]}, build)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_users_text_stays_text(text):
    page, console = sweep_page(sweep_with(text)), Console(width=200, color_system=None)
    with console.capture() as captured:
        console.print(*render_sweep(sweep_with(text)))
    assert "\x1b" not in captured.get() + page
    assert re.findall(r"<[\w/!]+", page) == re.findall(r"<[\w/!]+", sweep_page(sweep_with("x")))

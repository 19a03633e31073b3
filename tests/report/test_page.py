import dataclasses
import json
import os
import re
import subprocess

import pytest

from tests.support.programs import compiled_classifier
from tests.support.tools import require_program
from tinsmith.backends.interface import Block, LayerCost, Limit, Measurement, Partition
from tinsmith.ir import Origin
from tinsmith.quantize.report import LayerReport
from tinsmith.report import charts, page, text

MARKUP = "<img src=x onerror=alert(1)>"
CHROMIUM = (
    "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    " --disable-background-networking --disable-component-update --dump-dom"
)
# The page allows no script of its own, so the measuring is done from a page around it.
PROBE = """<!doctype html><meta charset="utf-8"><body><script>
for (const [source, width] of CASES) {
  const frame = document.body.appendChild(document.createElement("iframe"));
  frame.style = `width: ${width}px; height: 800px`;
  frame.onload = () => {
    const page = frame.contentDocument, root = page.documentElement;
    document.body.appendChild(document.createElement("pre")).textContent = JSON.stringify({
      sections: [...page.querySelectorAll("section")].map(section => section.id),
      overflow: root.scrollWidth - root.clientWidth,
      images: page.images.length,
      drawn: [...page.querySelectorAll("svg")].map(svg => svg.getBBox().width > 90),
    });
  };
  frame.srcdoc = source;
}
</script>"""


def large_report(count=2000):
    origins = [Origin(f"blocks.{i}.{MARKUP}", "net.py", i, MARKUP) for i in range(count)]
    layers = [
        LayerReport(origin, ("Conv",), "int8", 40 - i / 100, 5 if i == 1234 else 45, MARKUP)
        for i, origin in enumerate(origins)
    ]
    steps = tuple(LayerCost(origin, ("Conv",), None, 10 + i) for i, origin in enumerate(origins))
    blocks = [Block(i % 2 * 100, 100, i, min(i + 1, count - 1)) for i in range(count)]
    report = dataclasses.replace(
        compiled_classifier("int8").report,
        arena_bytes=500,
        layers=tuple(layers),
        steps=steps,
        blocks=(*blocks, Block(150, 350, 700, 700)),
        partitions=(Partition("cortex-m55", ("TopK",), MARKUP, tuple(origins)),),
        notes=(MARKUP,),
    )
    return report, Measurement(None, 1000, 64, steps)


def test_the_pictures_mark_the_peak_and_the_worst_layer():
    report, _ = large_report()
    assert charts.arena(report).mark.label.startswith("peak: 500 bytes in blocks.700.")
    assert charts.errors(report.layers, 20).mark.label.startswith("worst: 5.0 dB in blocks.1234.")


@pytest.mark.parametrize(("instructions", "kept"), [(None, "TopK"), (500, "Conv")])
def test_a_partial_profile_is_not_passed_off_as_the_whole(instructions, kept):
    report, whole = large_report(800)
    on_the_cpu = LayerCost(Origin(), ("TopK",), 1e-3, limit=Limit(1e-4, "memory"))
    partial = Measurement(layers=(LayerCost(Origin(), ("Conv",), None, instructions), on_the_cpu))
    assert "This leaves out" in page.document("", report, partial)
    assert "This leaves out" not in page.document("", report, whole)
    assert re.findall("left out|TopK|Conv", text.profile(partial)) == ["left out", kept]


def test_a_notebook_gets_the_short_form_with_names_as_text():
    fragment = large_report()[0]._repr_html_()
    assert "500 bytes" in fragment
    assert "<img" not in fragment
    assert len(fragment) < 10_000


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_page_needs_nothing_else(precision):
    html = page.document("net.tin", compiled_classifier(precision).report, None)
    assert not re.search(r"https?:|<script|<link|url\(|@import", html)


def test_pages_lay_out_in_chromium(tmp_path):
    require_program("chromium")
    program = compiled_classifier("int8")
    small = page.document("net.tin", program.report, program.profile())
    cases = [(small, 1200), (small, 400), (page.document(MARKUP, *large_report()), 1200)]
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.replace("CASES", json.dumps(cases).replace("<", "\\u003c")))
    command = [*CHROMIUM.split(), f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    dump = subprocess.run(command, check=True, capture_output=True, text=True, timeout=180).stdout
    expected = {
        "sections": ["verdict", "memory", "error", "cost", "regions", "interface"],
        "overflow": 0,
        "images": 0,
        "drawn": [True, True, True],
    }
    assert [json.loads(found) for found in re.findall("<pre>(.*?)</pre>", dump)] == [expected] * 3

"""The HTML view, in a real browser."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import sdflow
from samples.programs import SAMPLES
from sdflow.transformations import optimize

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
SESSION = """<script>
const seen = () => [...document.querySelectorAll("svg text")].filter((text) => text.checkVisibility({visibilityProperty: true}) && getComputedStyle(text.parentNode).display !== "none");
const meet = (a, b) => Math.min(a.right, b.right) > Math.max(a.left, b.left) + 1 && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 3;
const log = [];
function note() {
  const boxes = seen().map((text) => text.getBoundingClientRect());
  const overlaps = boxes.filter((a, at) => boxes.slice(0, at).some((b) => meet(a, b))).length;
  log.push({words: seen().map((text) => text.textContent), overlaps, height: size[1], zoom: view.zoom});
}
function click(element) {
  const {left, right, top} = element.getBoundingClientRect(), at = {clientX: (left + right) / 2, clientY: top + 3, bubbles: true};
  element.dispatchEvent(new MouseEvent("click", at));
}
note();
main.dispatchEvent(new WheelEvent("wheel", {deltaY: -800, ctrlKey: true, clientX: 400, clientY: 300}));
note();
for (let times = 0; times < 2; times++) {
  click(document.querySelector('[data-name="softmax"] rect'));
  note();
}
document.body.textContent = JSON.stringify(log);
</script>"""


def transformer():
    sample = SAMPLES["transformer_block"]
    return optimize(sample.program.to_graph(*sample.inputs(np.random.default_rng(0), 64)))


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
def test_the_page_names_folds_and_zooms_without_a_network(tmp_path):
    graph, path = transformer(), tmp_path / "graph.html"
    graph.name = "</title><script>document.write('taken over')</script>"
    sdflow.draw(graph, path)
    path.write_text(path.read_text().replace("</body>", f"{SESSION}</body>"))
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --window-size=1000,700 --dump-dom"
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    output = subprocess.run(
        [BROWSER, *flags.split(), *offline, path.as_uri()], capture_output=True, text=True, timeout=120
    )
    overview, near, unfolded, folded = json.loads(
        html.unescape(re.search(r"<body>(.*)</body>", output.stdout, re.S)[1])
    )
    assert {"layer_norm", "softmax"} <= set(overview["words"]) and near["zoom"] > 4 * overview["zoom"]
    assert any("exp(" in word for word in unfolded["words"]) and not any("exp(" in word for word in near["words"])
    assert unfolded["height"] > near["height"] + 500 and folded == near
    assert not any(step["overlaps"] for step in (overview, near, unfolded))


def test_graphs_programs_and_profiles_show_the_page_in_a_notebook():
    program, x = sdflow.program(lambda x: x + 1, target="interpreter"), np.ones(3)
    assert program._repr_html_() is None
    for shown in (sdflow.profile(program, x), program, program.variant(x), program.to_graph(x)):
        page = html.unescape(re.search(r'srcdoc="([^"]*)"', shown._repr_html_())[1])
        assert "<svg" in page and "function toggle" in page and not re.search(r"\b(src|href)=|url\(", page)

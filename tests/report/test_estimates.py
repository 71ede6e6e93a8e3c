import json

from msgspec.structs import replace
from typer.testing import CliRunner

import ape
from ape.cli.main import app
from ape.costs.records import Cost
from ape.report.html.page import page
from ape.report.profile_table import render_profile
from tests.costs.test_estimate import MIB, chain, kernel
from tests.report.test_tables import lines_of


def layered(layers, **hardware):
    """Each layer has a norm of 2 µs and an MLP of two nodes of 9 µs. Each node has 1 MiB."""
    parts = "norm", "mlp.up", "mlp.down"
    record = chain(*[kernel(us, cold_seconds=0) for us in (2, 9, 9)] * layers, **hardware).record
    nodes = tuple(
        replace(node, module=f"layers.{at // 3}.{parts[at % 3]}", signature=f"n{at % 3}")
        for at, node in enumerate(record.graph.nodes)
    )
    costs = {m: {f"n{at}": own[f"n{at}"] for at in range(3)} for m, own in record.costs.items()}
    return ape.Profile(replace(record, graph=replace(record.graph, nodes=nodes), costs=costs))


def test_a_large_model_leads_with_its_estimate_and_fits_a_screen():
    lines = lines_of(render_profile(layered(1000, memory_nbytes=2048 * MIB)))
    text = "\n".join(lines)
    assert len(lines) < 50
    assert "local-gpu eagerly 30 ms 25.6 ms to 35.1 ms launches 2.93 GiB does not fit in 2" in text
    assert "local-gpu as a CUDA graph 20 ms 19 ms to 21 ms" in text
    assert "layers.*.mlp ×1,000 2,000 27 ms 90% 18 ms 90% 1.95 GiB 1 MiB" in lines
    assert text.index("eagerly") < text.index("layers.*.mlp") < text.index("n1 ×1,000")
    assert len(lines_of(render_profile(layered(30), top=90))) > 90


def test_modules_beyond_a_few_share_a_row_that_keeps_the_total():
    record = chain(*[kernel(100, cold_seconds=0)] * 30).record
    nodes = tuple(replace(node, module=f"part_{node.name}") for node in record.graph.nodes)
    profile = ape.Profile(replace(record, graph=replace(record.graph, nodes=nodes)))
    assert any(line.startswith("22 more 21 2.1 ms") for line in lines_of(render_profile(profile)))


def test_a_missing_time_is_explained_once():
    lines = lines_of(render_profile(chain(kernel(1), Cost(reason="it draws random numbers"))))
    assert "local-gpu eagerly none 5 MiB" in lines
    assert [line for line in lines if "has no time on" in line] == [
        "local-gpu: ape has no time on local-gpu for n1 in layers.1: it draws random numbers."
    ]


def test_the_page_and_a_notebook_have_the_estimate():
    profile = layered(4, memory_nbytes=64 * MIB)
    for html in (page(profile, None), profile._repr_html_()):
        for words in ("<b>80 µs</b>", "<b>15 MiB</b>", "fits in 64 MiB", "layers.*.mlp ×4"):
            assert words in html


def test_json_has_the_estimates_and_is_still_a_profile(tmp_path, recwarn):
    profile = chain(kernel(2), kernel(2, replayable=False))
    profile.save(path := tmp_path / "p.json")
    path.write_text(CliRunner().invoke(app, ["show", str(path), "--json"]).stdout)
    eager, replayed, on_cpu = json.loads(path.read_text())["estimates"]
    assert eager["seconds"] == profile.estimate("local-gpu").seconds
    assert (replayed["seconds"], on_cpu["machine"]) == (None, "local")
    assert eager["modules"]["layers.1"]["resident_nbytes"] == MIB
    assert ape.Profile.load(path) == profile
    assert not recwarn

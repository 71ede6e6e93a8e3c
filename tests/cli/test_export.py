import json

import ape
from tests.cli.test_commands import invoke
from tests.costs.test_profile import SAMPLE


def test_csv_and_saga(tmp_path):
    out = tmp_path / "out"
    assert invoke("export", SAMPLE, "-o", out).exit_code == 0
    assert out.read_bytes().decode() == ape.Profile.load(SAMPLE).to_csv()
    assert "node times are off by" in invoke("export", SAMPLE, "-o", out, "--to", "saga").stdout
    assert ape.CostTable.load(out).nodes == ["Dot_1", "Sort_1"]
    result = invoke("export", SAMPLE, "-o", out, "--to", "saga", "--json")
    assert json.loads(result.stdout)["compute"]["impossible"] == 1


def test_the_profile_is_never_overwritten(tmp_path):
    (path := tmp_path / "profile.json").write_bytes(SAMPLE.read_bytes())
    result = invoke("export", path, "-o", path)
    assert (result.exit_code, path.read_bytes()) == (2, SAMPLE.read_bytes())


def test_a_file_named_json_holds_json(tmp_path):
    assert "wrote" in invoke("export", SAMPLE, "-o", tmp_path / "out.JSON").stdout
    assert (tmp_path / "out.JSON").read_text() == ape.Profile.load(SAMPLE).to_saga().text


def test_a_name_that_promises_another_format_is_refused(tmp_path):
    result = invoke("export", SAMPLE, "-o", tmp_path / "out.xlsx")
    assert (result.exit_code, list(tmp_path.glob("out.*"))) == (2, [])

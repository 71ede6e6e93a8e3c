import json
from pathlib import Path

import pytest

import ape

HERE = Path(__file__).parent


def check_refused(load, sample, damage, cause, folder):
    document = json.loads((HERE / sample).read_text("utf-8"))
    damage(document)
    (folder / "f.json").write_text(json.dumps(document))
    with pytest.raises(ape.ApeError, match=f"f.json can't be read as a .*{cause}"):
        load(folder / "f.json")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d["order"]["b"][1].update(end=5), "'q' ends before it starts on 'b'"),
        (lambda d: d["order"]["b"][1].update(start=-1), r"order\['b'\]\[1\].start is -1"),
        (lambda d: d["order"]["b"][1].update(node="p"), "'p' is planned twice"),
        (lambda d: d["order"]["b"].reverse(), "'q' is listed before 'r' on 'b', but runs after"),
        (lambda d: d["alternatives"].update(z=1), "unknown machine, 'z'"),
        (lambda d: d["transfers"][0].update(end=0), r"transfers\[0\] ends before it starts"),
        (lambda d: d["transfers"][0].update(consumer="z"), "unknown node, 'z'"),
        (lambda d: d["transfers"][0].update(source="z"), "'p' on 'z', but it is planned on 'a'"),
    ],
)
def test_a_tables_plan_must_agree_with_itself(tmp_path, damage, cause):
    check_refused(ape.Plan.load, "plan_v1.json", damage, cause, tmp_path)

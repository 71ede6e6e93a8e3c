"""What holds for every JSON file that ape reads."""

import json
import os
import re
from pathlib import Path

import pytest
from msgspec import inspect

import ape
from ape.costs.formats import documents, json_text, profile_checks, table_file
from ape.costs.formats.profile_file import ProfileRecord
from ape.scheduling import plan_checks
from ape.scheduling.run_record import RunRecord
from tests.saved import JSON_SAMPLES, contents

PROFILE = Path(__file__).parents[1] / "profile_v1.json"


@pytest.fixture(params=JSON_SAMPLES, ids=lambda path: path.name)
def sample(request):
    return request.param


@pytest.fixture
def reload(sample, tmp_path):
    def reload(text, encoding="utf-8"):
        path = tmp_path / "my résumé 1.json"
        path.write_bytes(text.encode(encoding))
        return contents(JSON_SAMPLES[sample](path))

    return reload


def test_a_file_reads_the_same_however_it_was_saved(sample, reload):
    text = sample.read_text("utf-8")
    expected = reload(text)
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        assert reload(text.replace("\n", "\r\n"), encoding) == expected
    assert reload(json.dumps(json.loads(text, parse_int=str, parse_float=str))) == expected
    assert (
        reload(json.dumps(json.loads(text)).replace('"version": 1', '"version": 1.0')) == expected
    )


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: "", "line 1, column 1: it is empty"),
        (lambda text: text[:100], "truncated"),
        (lambda text: f"\r\n// mine\n{text}", "line 2, column 1: JSON can't have comments"),
        (lambda text: f"{text[:-1]},}}", "JSON can't have a comma before '}'"),
        (lambda text: f"```json\n{text}", "'```json' is not valid JSON"),
        (lambda text: f'{{"k": 1,\r"\\u006b": 2,{text[1:]}', "'k' is listed twice, as 1 and as 2"),
        (lambda text: f'{{"k": {"9" * 5000},{text[1:]}', "has 5000 digits"),
        (lambda text: f'{{"k": "\\ud800",{text[1:]}', "half of a surrogate pair"),
        (lambda text: "[" * 1_000_000, "nested too deeply"),
    ],
)
def test_faulty_json_names_the_cause_and_the_place(sample, reload, edit, cause):
    with pytest.raises(ape.ApeError, match=f"résumé 1.json can't be read as a .*{cause}"):
        reload(edit(sample.read_text("utf-8").strip()))


def test_what_only_looks_like_a_fault_is_read():
    document = {"NaN": "[" * 99, "a": {"a": '\\"a":'}, "1" * 200: [{"a": "😀"}, {"a": "Infinity"}]}
    assert json_text.parse(json.dumps(document)) == document


@pytest.mark.parametrize("number", ["Infinity", "-Infinity", "1e999", "NaN", '"inf"', "9" * 400])
def test_a_profile_has_no_infinite_numbers(tmp_path, number):
    (tmp_path / "p.json").write_text(PROFILE.read_text().replace("0.00002", number))
    with pytest.raises(ape.ApeError, match=r"costs\['b-gpu'\]\['d'\]\.host_seconds is "):
        ape.Profile.load(tmp_path / "p.json")


@pytest.mark.parametrize("record", [ProfileRecord, RunRecord])
def test_every_float_in_a_saved_record_has_bounds_that_refuse_nan_and_infinity(record):
    bounds = re.findall(r"FloatType\((.*?)\)", repr(inspect.type_info(record)))
    assert bounds
    assert [b for b in bounds if "gt=None, ge=None" in b or "lt=None, le=None" in b] == []


def test_a_file_of_another_kind_is_named():
    for load in (ape.Plan.load, ape.CostTable.load):
        with pytest.raises(ape.ApeError, match="it is a profile"):
            load(PROFILE)


@pytest.mark.parametrize("things", ["nodes", "machines"])
def test_counts_past_a_limit_are_refused(sample, monkeypatch, things):
    for module in (profile_checks, plan_checks, table_file):
        monkeypatch.setattr(module, f"MAX_{things.upper()}", 1)
    with pytest.raises(ape.ApeError, match=rf"there are \d+ {things}, and ape's limit is 1"):
        JSON_SAMPLES[sample](sample)


def test_a_small_saga_file_cant_stand_for_a_huge_table(tmp_path):
    tasks = [{"name": str(index), "cost": 1} for index in range(20_001)]
    machines = [{"name": str(index), "speed": 1} for index in range(1000)]
    saga = {
        "task_graph": {"tasks": tasks, "dependencies": []},
        "network": {"nodes": machines, "edges": []},
    }
    (tmp_path / "saga.json").write_text(json.dumps(saga))
    with pytest.raises(ape.ApeError, match="20,001,000 times"):
        ape.CostTable.load(tmp_path / "saga.json")


def test_a_name_that_is_not_unicode_doesnt_stop_a_save():
    name = os.fsdecode(b"caf\xe9")
    assert json.loads(documents.encode({"name": name, "é": 1.5})) == {"name": "caf?", "é": 1.5}

import json
import sys
import unicodedata

from ape.cli.output import print_json
from ape.report.text import printable


def test_no_control_code_reaches_the_terminal():
    shown = printable("".join(map(chr, range(sys.maxunicode + 1))))
    assert {c for c in shown if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")} == {"\n"}


def test_a_name_cant_reverse_the_figures_beside_it():
    assert printable("a\u202e 12 ms") == "a\\u202e 12 ms"


def test_names_in_any_script_are_kept():
    text = "вес 重み وزن می\u200cرود 👩\u200d🔧"
    assert printable(text) == text


def test_json_has_no_control_code_and_means_the_same(capsys):
    print_json(["\x1b[2J \x9b2J é"])
    printed = capsys.readouterr().out
    assert (json.loads(printed), printable(printed)) == (["\x1b[2J \x9b2J é"], printed)

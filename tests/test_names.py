"""A name has one meaning, so that searching for it finds one thing."""

import ast
from collections import defaultdict
from pathlib import Path

import ape


def type_names(source):
    """The classes and type aliases that a module offers to others."""
    for node in ast.parse(source).body:
        match node:
            case ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                if name[0].isupper() and not name.isupper():
                    yield name


def test_no_two_modules_define_a_type_of_the_same_name():
    root, modules = Path(ape.__file__).parent, defaultdict(list)
    for path in root.rglob("*.py"):
        for name in type_names(path.read_text()):
            modules[name].append(str(path.relative_to(root)))
    assert modules["Profile"] == ["costs/profile.py"]
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}

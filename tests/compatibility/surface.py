"""ape's public surface as lines of text: `python -m tests.compatibility.surface > released.txt`.

A line is a fact that programs can rely on. Types are named by the path that reaches them from an
exported name, since the classes and modules behind those names may be renamed.
"""

import inspect
import typing
from enum import Enum
from pathlib import Path

import msgspec
import typer.main

import ape
import apecore
from ape import pytest_plugin
from ape.cli.main import app

Parameter = inspect.Parameter
PROFILE = Path(__file__).parent.parent / "costs" / "profile_v1_overheads.json"
PLAIN = (type(None), bool, int, float, str, tuple)


def surface():
    roots = {f"{p.__name__}.{name}": getattr(p, name) for p in (ape, apecore) for name in p.__all__}
    roots["device_benchmark"] = pytest_plugin.DeviceBenchmark
    facts = {*python_names(roots | attributes()), *commands()}
    # A front end passes these on to its parts, so they have a test of their own.
    return sorted(fact for fact in facts if not fact.startswith("ape.Graph.frontend."))


def attributes():
    """The types of those that only an instance has."""
    cluster = ape.Cluster({"a": {}})
    found = {"ape.Cluster.machines": type(cluster.machines["a"])}
    for thing in (cluster, ape.Profile.load(PROFILE), ape.CostTable(["a"], {})):
        public = {name: value for name, value in vars(thing).items() if not name.startswith("_")}
        for name, value in public.items():
            kind = type(value) if is_own(type(value)) else None
            found.setdefault(f"ape.{type(thing).__name__}.{name}", kind)
    return found


def python_names(roots):
    exported = {thing for path, thing in roots.items() if is_exported_class(path, thing)}
    pending = [
        (path, thing, exported - {thing}) for path, thing in roots.items() if callable(thing)
    ]
    yield from roots
    while pending:
        path, thing, described = pending.pop()
        yield path
        if inspect.isroutine(thing):
            yield from parameters(path, thing)
            result = hints(thing).get("return")
            results = [None] if result is typing.Self else own_classes(result)
            pending += [(f"{path}()", kind, described | exported) for kind in results]
        elif inspect.isclass(thing) and thing not in described:
            if is_exported_class(path, thing) and not issubclass(thing, BaseException):
                yield from parameters(path, thing)
            yield from json_keys(path, thing)
            pending += [(f"{path}.{n}", each, described | {thing}) for n, each in members(thing)]


def members(cls):
    fields = hints(cls)
    for name in sorted({*dir(cls), *fields}):
        inherited = not any(name in vars(base) for base in cls.__mro__ if is_own(base))
        if name.startswith("_") or (inherited and name not in fields):
            continue
        member = inspect.getattr_static(cls, name, None)
        if getter := getattr(member, "fget", None) or getattr(member, "func", None):
            kind = hints(getter).get("return")
        elif name in fields:
            kind = fields[name]
        else:
            yield name, getattr(cls, name)
            continue
        yield from [(name, each) for each in own_classes(kind)] or [(name, None)]


def parameters(path, function):
    """A new parameter must be optional, so the required ones are one fact."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    required = [p.name for p in found if p.default is p.empty and p.kind not in variadic]
    yield f"{path} requires ({', '.join(required)})"
    for position, p in enumerate(found):
        yield f"{path} takes {p.replace(annotation=p.empty, default=p.empty)}"
        if p.kind is Parameter.POSITIONAL_OR_KEYWORD:
            yield f"{path} takes {p.name} at position {position}"
        if isinstance(p.default, PLAIN):
            yield f"{path} takes {p.name}={p.default!r}"


def json_keys(path, cls):
    if issubclass(cls, msgspec.Struct):
        fields = msgspec.structs.fields(cls)
        yield f"{path} JSON requires ({', '.join(f.encode_name for f in fields if f.required)})"
        yield from (f"{path} JSON has {field.encode_name}" for field in fields)


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"ape {name} requires ({', '.join(p.name for p in command.params if p.required)})"
        for option in command.params:
            default = getattr(option.default, "value", option.default)
            for flag in (*option.opts, *option.secondary_opts):
                yield f"ape {name} {flag}, by default {default}"
                if isinstance(option.default, Enum):
                    yield from (f"ape {name} {flag} {each.value}" for each in type(option.default))


def hints(thing):
    try:
        return typing.get_type_hints(thing)
    except (NameError, TypeError):  # an annotation that only the type checker can read
        return dict.fromkeys(thing.__annotations__)


def own_classes(annotation):
    if inspect.isclass(annotation) and is_own(annotation):
        return [annotation]
    return [cls for part in typing.get_args(annotation) for cls in own_classes(part)]


def is_exported_class(path, thing):
    return inspect.isclass(thing) and path.count(".") <= 1


def is_own(cls):
    return cls.__module__.partition(".")[0] in ("ape", "apecore")


if __name__ == "__main__":
    print("\n".join(surface()))

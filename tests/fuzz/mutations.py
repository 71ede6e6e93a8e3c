"""Seeded damage to text and to JSON documents.

`APE_FUZZ_ROUNDS=5000 pytest tests/fuzz` goes on for longer, and `APE_FUZZ_SEED` elsewhere.
"""

import copy
import math
import os
import random

ROUNDS = int(os.environ.get("APE_FUZZ_ROUNDS", 100))
SEED = int(os.environ.get("APE_FUZZ_SEED", 0))

_PIECES = [
    *"[]{}\"':=,.#@-+_%\\/ \t\r\n\0\x1b\xa0\ufeff\u202e019eé٣²重",
    *["NaN", "inf", "1e999", "null", "true", "9" * 30, "\\ud800", "\\u0000", "[/red]"],
    *["slots=", "user=", "MiB", "kb", "gpu", "host"],
]
_VALUES = [
    *[None, True, 0, 1, -1, 0.5, 5e-324, 1e308, 2**63, 10**99, 10**400, math.nan, math.inf],
    *["", "7", "inf", "[/red]\x1b[2J", "重み", [], {}, [[]], [None], {"": {}}],
]


def damaged(original, damage):
    """The same inputs on every run, each with one to three faults."""
    rng = random.Random(SEED)
    for _ in range(ROUNDS):
        result = original
        for _ in range(rng.choice((1, 1, 2, 3))):
            result = damage(result, rng)
        yield result


def mistype(text, rng):
    start = rng.randint(0, len(text))
    end = start + rng.choice((0, 0, 1, 1, 3, 12))
    elsewhere = rng.randint(0, len(text))
    piece = rng.choice(("", rng.choice(_PIECES), text[elsewhere:][: rng.randint(1, 20)]))
    return text[:start] + piece + text[end:]


def misedit(document, rng):
    """One entry is dropped, renamed, repeated, or replaced. The JSON stays well formed."""
    document = copy.deepcopy(document)
    if not (entries := list(_entries(document))):
        return document
    parent, key = rng.choice(entries)
    value = parent[key]
    alike = [other[k] for other, k in entries if type(other[k]) is type(value)]
    match rng.randrange(5):
        case 0:
            del parent[key]
        case 1 if isinstance(parent, dict):
            parent[str(rng.choice(entries)[1])] = parent.pop(key)
        case 1:
            parent.insert(rng.randint(0, len(parent)), copy.deepcopy(value))
        case 2:
            parent[key] = copy.deepcopy(rng.choice(_VALUES))
        case _:
            parent[key] = copy.deepcopy(rng.choice(alike))
    return document


def _entries(parent):
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _entries(parent[key])

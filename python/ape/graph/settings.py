"""A graph's settings, such as its batch size, as profiles, plans and sweeps record them."""

import sys
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Setting = bool | int | Finite | str | None


def format_setting(value: Setting) -> str:
    """The value as `--set` takes it."""
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def format_settings(settings: Mapping[str, Setting]) -> str:
    """
    >>> format_settings({"batch": 8, "causal": True})
    'batch=8, causal=true'
    """
    return ", ".join(f"{name}={format_setting(value)}" for name, value in settings.items())


def differing_settings(one: Mapping[str, Setting], other: Mapping[str, Setting]) -> list[str]:
    """The names of the settings that both have, with different values."""
    pairs = ((name, value, other.get(name, value)) for name, value in one.items())
    return [name for name, a, b in pairs if a != b and format_setting(a) != format_setting(b)]

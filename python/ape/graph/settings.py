"""A graph's settings, such as its batch size, as profiles, plans and sweeps record them."""

from collections.abc import Mapping

Setting = bool | int | float | str | None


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
    return [name for name, value in one.items() if other.get(name, value) != value]

"""How two profiles differ in what they were measured on."""

from collections.abc import Iterator
from dataclasses import dataclass

from ape.costs.profile import Profile


@dataclass(frozen=True)
class Doubt:
    message: str
    detail: str = ""  # all text from the profiles goes here


def other_conditions(old: Profile, new: Profile, machines: list[str]) -> Iterator[Doubt]:
    for setting in ("cpu_runner", "cache_mode"):
        was, now = getattr(old.record, setting), getattr(new.record, setting)
        if was != now:
            yield Doubt("the nodes were timed differently", f"{setting} {was} → {now}")
    for machine in machines:
        for facts in ("hardware", "versions", "environment"):
            was, now = getattr(old.machine(machine), facts), getattr(new.machine(machine), facts)
            changes = [
                f"{key} {was.get(key, 'none')} → {now.get(key, 'none')}"
                for key in was | now
                if was.get(key) != now.get(key)
            ]
            if changes:
                differ = "differ" if facts == "versions" else "differs"
                yield Doubt(f"the {facts} {differ}", f"{machine}: {', '.join(changes)}")

"""Printing a benchmark's table and its targets. A missed target makes the exit status 1."""

import sys

import apecore
from apecore.devices import current_device


class Scoreboard:
    def __init__(self, needs_gpu=True):
        if needs_gpu:
            if not apecore.device_count():
                sys.exit(f"this benchmark needs a GPU: {apecore.why_no_device()}")
            print(current_device().name)
        self.missed = []

    def table(self, *headings):
        print()
        self.row(*headings)
        self.row(*["---"] * len(headings))

    def row(self, *cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    def check(self, target, met):
        if not met:
            self.missed.append(target)

    def finish(self):
        print("\nEvery target was met." if not self.missed else "\nMissed:")
        for target in self.missed:
            print(f"- {target}")
        sys.exit(bool(self.missed))

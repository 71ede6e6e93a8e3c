"""A comparison on the terminal, or as Markdown for a pull request."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from rich import box
from rich.console import JustifyMethod, RenderableType
from rich.table import Table

from ape.costs.comparing.comparison import Comparison, Row
from ape.report.text import first_few, plain, printable
from ape.units import format_seconds

Quote = Callable[[str], str]  # sets users' text apart

_ROWS_SHOWN = 40
_NAMES_SHOWN = 20
_LONGEST_IN_MARKDOWN = 200  # a comment on a pull request can only be so long
_HEADINGS = ("node or size", "where", "time", "old", "new", "change", "noise", "verdict", "note")
_FIGURES = ("old", "new", "change", "noise")
_WHOLE = ("time", *_FIGURES)
_VERDICTS = {
    "lost": "no longer timed",
    "slower": "slower",
    "faster": "faster",
    "gained": "newly timed",
    "noisy": "too noisy to tell",
    "same": "the same",
}
_STYLES = {"lost": "red", "slower": "red", "faster": "green", "gained": "green", "noisy": "yellow"}


def render_comparison(comparison: Comparison) -> Iterator[RenderableType]:
    yield plain(_counts(comparison), "bold")
    table = Table(box=box.SIMPLE, pad_edge=False, collapse_padding=True)
    # On a narrow terminal a column of notes would crowd out the names, so they go beneath.
    for heading in _HEADINGS[:-1]:
        justify: JustifyMethod = "right" if heading in _FIGURES else "left"
        table.add_column(heading, justify=justify, overflow="fold", no_wrap=heading in _WHOLE)
    noted = defaultdict(list)
    for row in comparison.rows[:_ROWS_SHOWN]:
        *cells, verdict, note = _cells(row, str)
        table.add_row(*map(plain, cells), plain(verdict, _STYLES.get(row.verdict, "")))
        if note:
            noted[row.place, note].append(row.name)
    if comparison.rows:
        yield table
    for (place, note), names in noted.items():
        yield plain(f"on {place} ({first_few(list(dict.fromkeys(names)))}): {note}", "dim")
    yield from map(plain, _remarks(comparison, str))


def markdown(comparison: Comparison, failure: str | None) -> str:
    """Only changes are in view. The other rows are folded away."""
    shown = comparison.rows[:_ROWS_SHOWN]
    changed = [row for row in shown if row.verdict not in ("noisy", "same")]
    parts = [f"**{_counts(comparison)}**"]
    if failure:
        parts.append(f"**Failed:** {failure}")
    if changed:
        parts.append(_markdown_table(changed))
    if rest := shown[len(changed) :]:
        table = _markdown_table(list(rest))
        parts.append(f"<details><summary>Other rows</summary>\n\n{table}\n\n</details>")
    parts.append("\n".join(f"- {remark}" for remark in _remarks(comparison, _code)))
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_table(rows: list[Row]) -> str:
    rule = ["--:" if heading in _FIGURES else "---" for heading in _HEADINGS]
    body = (_cells(row, lambda text: _code(text).replace("|", r"\|")) for row in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (_HEADINGS, rule, *body))


def _code(text: str) -> str:
    """Only in a code span is text safe from becoming a link, a mention or HTML."""
    line = " ".join(printable(text).split())
    if len(line) > _LONGEST_IN_MARKDOWN:
        line = line[:_LONGEST_IN_MARKDOWN] + "…"
    longest = max(map(len, re.findall("`+", line)), default=0)
    fence, gap = "`" * (longest + 1), " " if longest else ""
    return line and f"{fence}{gap}{line}{gap}{fence}"


def _counts(comparison: Comparison) -> str:
    counts = Counter(row.verdict for row in comparison.rows)
    words = [f"{count:,} {_VERDICTS[verdict]}" for verdict, count in counts.items()]
    return ", ".join(words) or "The profiles have no time in common"


def _cells(row: Row, quote: Quote) -> list[str]:
    old, new = row.old_seconds, row.new_seconds
    comparable = 0 < old < math.inf and new < math.inf and not row.repeated
    return [
        quote(row.name) + (f" ×{row.nodes:,}" if row.nodes > 1 else ""),
        quote(row.place),
        row.kind,
        *(format_seconds(time) if time < math.inf else "none" for time in (old, new)),
        f"{new / old - 1:+,.1%}" if comparable else "",
        f"±{row.noise_seconds / old:,.0%}" if comparable else "",
        _VERDICTS[row.verdict],
        "one measurement" if row.repeated else quote(row.note),
    ]


def _remarks(comparison: Comparison, quote: Quote) -> Iterator[str]:
    if len(comparison.rows) > _ROWS_SHOWN:
        yield f"{len(comparison.rows) - _ROWS_SHOWN:,} more rows are in --json"
    for verb, items in (("appeared", comparison.appeared), ("vanished", comparison.vanished)):
        if items:
            names = [f"{item.kind} {quote(item.name)}" for item in items]
            yield f"{verb}: {first_few(names, _NAMES_SHOWN)}"
    for doubt in comparison.warnings:
        yield f"warning: {doubt.message}" + (f" ({quote(doubt.detail)})" if doubt.detail else "")

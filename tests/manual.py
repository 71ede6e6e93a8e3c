"""The examples in the manual's pages."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from ape.cli.main import app

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


def examples(page, language):
    return "\n".join(blocks(page, language))


def run_commands(page):
    """Those of ape itself, in the working folder."""
    lines = [shlex.split(line, comments=True) for line in examples(page, "sh").splitlines()]
    commands = [words[1:] for words in lines if words[:1] == ["ape"]]
    assert commands
    for words in commands:
        result = CliRunner().invoke(app, words)
        assert result.exit_code == 0, (words, result.output)

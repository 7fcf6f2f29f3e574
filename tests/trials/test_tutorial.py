"""docs/tutorial.md, done as it is written."""

import re
import sys
from pathlib import Path

from support.commands import REPOSITORY, run, write_files

BLOCK = re.compile(r"(?:^`([\w./]+)`:\n\n)?^```(\w+)\n(.*?)```", re.DOTALL | re.MULTILINE)


def test_the_tutorial(users_venv, monkeypatch):
    monkeypatch.setenv("PATH", f"{users_venv.python.parent}:{Path(sys.executable).parent}", prepend=":")
    printed, compared = "", 0
    for name, language, text in BLOCK.findall((REPOSITORY / "docs/tutorial.md").read_text()):
        if name:
            write_files(".", {name: text})
        elif language == "sh":
            printed = run("sh", "-e", "-c", text).ok().stdout
        else:
            assert [line for line in text.splitlines() if line.removesuffix(" ...") not in printed] == []
            compared += 1
    assert compared >= 3

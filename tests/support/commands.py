"""Runs wheelyard and other programs."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from unittest import mock

from wheelyard.cli import main
from wheelyard.system.files import sha256_of
from wheelyard.wheels.built import BuiltFolder

WHEELYARD = (sys.executable, "-m", "wheelyard")
REPOSITORY = Path(__file__).parents[2]


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def text(self):
        return self.stdout + self.stderr

    def ok(self):
        assert self.status == 0, self.text
        return self


def wheelyard(*arguments):
    """In this process, which is quicker."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["wheelyard", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as exit:
            return Ran(exit.code or 0, stdout.getvalue(), stderr.getvalue())
    raise AssertionError("main() must exit")


def run(*command, cwd=None, env=None):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
    )
    return Ran(done.returncode, done.stdout, done.stderr)


def write_files(root, files):
    for name, text in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"))
    return Path(root)


def git_repository(root, files=None):
    """Commits the files, and returns the commit."""
    write_files(root, files or {})
    for arguments in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-q", "-m", "test"]):
        run("git", *arguments, cwd=root).ok()
    return run("git", "rev-parse", "HEAD", cwd=root).ok().stdout.strip()


def wait_until(condition):
    """The limit only stops a broken test from hanging."""
    deadline = time.monotonic() + 600
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def ci_summary():
    return wheelyard("ci", "summary", f"--plan-sha256={sha256_of(Path('plan.json'))}")


def ci_step(step, job_id, *options):
    """`ci fetch` or `ci publish`, with the digests that a workflow would pass."""
    digests, built = [f"--plan-sha256={sha256_of(Path('plan.json'))}"], BuiltFolder(Path("built"))
    if step == "publish":
        digests += [f"--built-sha256={built.digest()}", f"--tests-sha256={built.tests_digest()}"]
    return wheelyard("ci", step, "--job", job_id, *digests, *options)

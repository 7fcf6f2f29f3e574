"""A program that follows the last release's docs keeps working, or the changelog has its upgrade step."""

import json
import shutil

from support import interface
from support.commands import REPOSITORY

RELEASED = REPOSITORY / "tests/released/4ceb9a9"
# A part of what is gone, and the words of its upgrade step.
UPGRADE_STEPS = {
    "verified": "| Have `verified` ",
    ".mend:": "| Read `mend` ",
    ".environment_wheels": "| Read `environment_wheels` ",
    "wheel(tensorrt-llm-": "| Run a vendor's nox session",
}


def lost(kind, today):
    before = json.loads((RELEASED / "interface.json").read_bytes())[kind]
    return [name for name in sorted(set(before) - set(today)) if not any(part in name for part in UPGRADE_STEPS)]


def test_every_flag_and_matrix_key_is_still_there():
    assert lost("flags", interface.flags()) == []
    assert lost("matrix_keys", interface.matrix_keys()) == []


def test_what_is_gone_has_its_upgrade_step():
    changelog = (REPOSITORY / "CHANGELOG.md").read_text()
    assert [step for step in UPGRADE_STEPS.values() if step not in changelog] == []


def test_every_documented_json_key_is_still_there_with_its_type(index):
    assert lost("json_keys", interface.json_keys(index)) == []


def test_its_noxfile_gives_the_same_sessions():
    shutil.copytree(RELEASED / "repository", ".", dirs_exist_ok=True)
    assert lost("sessions", interface.sessions()) == []

"""Local stand-ins for third-party actions: `stand_in.py ACTION`, with the action's inputs as JSON in WITH."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

inputs = json.loads(os.environ["WITH"])
artifacts = Path(os.environ["ARTIFACTS"])


def upload_artifact():
    target = artifacts / inputs["name"]
    shutil.rmtree(target, ignore_errors=True)
    for path in Path().glob(inputs["path"]):
        target.mkdir(exist_ok=True)
        shutil.copytree(path, target, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, target)
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
        print(f"artifact-id={zlib.crc32(inputs['name'].encode())}", file=outputs)  # as the stand-in for GitHub has it


def download_artifact():
    found = list(artifacts.glob(inputs.get("name") or inputs["pattern"]))
    if inputs.get("name") and not found:
        sys.exit(f"no artifact {inputs['name']}")
    for artifact in found:
        target = Path(inputs.get("path") or ".")
        if len(found) > 1 and inputs.get("merge-multiple") != "true":
            target /= artifact.name
        shutil.copytree(artifact, target, dirs_exist_ok=True)


def checkout():
    subprocess.run(["git", "clone", "--quiet", os.environ["REPOSITORY"], inputs["path"]], check=True)
    subprocess.run(["git", "checkout", "--quiet", inputs["ref"]], cwd=inputs["path"], check=True)


def attest():
    with (artifacts.parent / "attested").open("a") as file:
        file.write(Path(inputs["subject-checksums"]).read_text())


def setup_python():
    """The machine has one."""


def configure_aws_credentials():
    sys.exit("these tests use keys, not a role")


globals()[sys.argv[1].replace("-", "_")]()

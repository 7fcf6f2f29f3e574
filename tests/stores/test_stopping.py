"""SIGTERM while the command publishes."""

import random
import subprocess
import sys

import pytest
from support.builds import write_matrix
from support.commands import WHEELYARD, wheelyard
from support.stores import assert_links_hold, links
from support.wheels import add_built_wheel, job_for

from wheelyard.store.bucket import PART_SIZE
from wheelyard.store.kinds import open_store

# Once a file is written aside, and before it gets its name.
STOPS_AT_A_RENAME = """
import os, signal, sys
from wheelyard.cli import main
ending = sys.argv.pop(1)
def stop(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(ending):
        signal.raise_signal(signal.SIGTERM)
sys.addaudithook(stop)
main()
"""
ENDINGS = [".whl", ".whl.metadata", ".whl.json", "demo/index.html", "catalog.json"]


def assert_stopped_cleanly_and_resumes(publisher, location, wheel):
    assert publisher.communicate()[1].splitlines()[-1].startswith("Stopped.")
    assert publisher.returncode == 143
    store = open_store(location).records
    assert store.unfinished_uploads() == []
    assert_links_hold(store)
    wheelyard("publish", "--store", location).ok()
    assert list(links(store)) == [wheel.filename]
    assert wheelyard("audit", "--deep", "--json", "--store", location).ok().json["findings"] == []


@pytest.mark.parametrize("ending", ENDINGS)
def test_in_a_folder(tmp_path, ending):
    write_matrix(tmp_path, {"demo": {"versions": "1.0"}})
    wheel = add_built_wheel("built", job_for())
    command = [sys.executable, "-c", STOPS_AT_A_RENAME, ending, "publish"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as publisher:
        assert_stopped_cleanly_and_resumes(publisher, "wheelhouse", wheel)


@pytest.mark.parametrize("ending", ["partNumber=2", *ENDINGS[1:]])
def test_in_a_bucket(tmp_path, proxy, bucket, ending):
    write_matrix(tmp_path, {"demo": {"versions": "1.0"}}, store=f"s3://{bucket}")
    size = PART_SIZE if ending.startswith("part") else 1
    wheel = add_built_wheel("built", job_for(), marker=random.Random(0).randbytes(size // 2).hex())

    def stop(request):
        if request.command == "PUT" and request.path.endswith(ending):
            publisher.terminate()

    proxy.edit = stop
    with subprocess.Popen([*WHEELYARD, "publish"], stderr=subprocess.PIPE, text=True) as publisher:
        assert_stopped_cleanly_and_resumes(publisher, f"s3://{bucket}", wheel)

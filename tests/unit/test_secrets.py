"""A token in a URL reaches no file that is passed around, and no command line."""

import os
import shutil
from base64 import b64encode
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import WHEELYARD, run, wheelyard, write_files
from support.environments import main_index_variables, make_environment, torch_wheel, versions_in
from support.wheels import write_wheel

from wheelyard.sources.indexes import files_of

TOKEN = "s3cr3tt0ken"


def test_a_saved_plan_has_no_mirrors_token_and_its_builder_takes_that_from_the_matrix(index):
    mirrors = {"pypi": f"{index.root}/{TOKEN}/simple", "conda": f"{index.root}/t/{TOKEN}/conda-forge"}
    write_matrix(
        Path("planner"), {"demo": {"versions": "1.0"}}, mirrors=mirrors | {"torch": f"{index.root}/?k={TOKEN}"}
    )
    Path("plan.json").write_text(wheelyard("plan", "--matrix=planner/matrix.yaml", "--json").ok().stdout)
    assert TOKEN not in Path("plan.json").read_text()

    assert "Give a matrix with the same `mirrors`" in wheelyard("build", "--plan=plan.json").stderr
    index.requests.clear()
    files_of.cache_clear()  # as in the builder's own process
    assert TOKEN not in wheelyard("build", "--plan=plan.json", "--matrix=planner/matrix.yaml").text
    assert index.requests[0][0] == f"/{TOKEN}/simple/demo/"


def test_a_saved_plan_has_no_token_of_a_vendor_whose_files_are_copied(index):
    wheel = write_wheel("wheels", "Vended-1.0-py3-none-manylinux_2_28_x86_64.whl", requires=["torch"])
    index.add(wheel.name, wheel.read_bytes(), folder=TOKEN)
    source = {"wheels": f"{index.root}/{TOKEN}", "copy": True}
    write_matrix(Path(), {"vended": {"versions": "1.0", "source": source}}, mirrors={"pypi": index.url})
    Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
    assert TOKEN not in Path("plan.json").read_text()
    wheelyard("build", "--plan=plan.json").ok()
    assert [entry["result"] for entry in wheelyard("publish", "--plan=plan.json", "--json").ok().json["published"]] == [
        "published"
    ]


@pytest.mark.parametrize("line", ["{}/TOKEN/a.tar.gz", "a @ {}/a.tar.gz?token=TOKEN", "git+{}/TOKEN/a.git"])
def test_init_writes_no_token_into_the_matrix_when_a_download_fails(index, line):
    write_files(".", {"requirements.txt": f"flash-attn==2.8.3\n{line.format(index.root).replace('TOKEN', TOKEN)}"})
    assert "could not be read" in wheelyard("init", "--from=requirements.txt").ok().stdout
    assert TOKEN not in Path("matrix.yaml").read_text()


@pytest.mark.parametrize("url", ["http://me:${{TOKEN}}@{}/simple", "http://{}/${{TOKEN}}"], ids=["password", "path"])
def test_install_keeps_a_files_token_off_pips_command_line_and_out_of_its_output(index, url):
    wheel = write_wheel("wheels", "einops-1-py3-none-any.whl")
    for folder in ("simple", TOKEN):
        index.add(wheel.name, wheel.read_bytes(), folder=folder)
    write_files(".", {"requirements.txt": f"--index-url {url.format(index.root.removeprefix('http://'))}\neinops"})
    site = next(make_environment("env", torch_wheel("2.11.0", "13.0"), pip=True).glob("lib/*/site-packages"))
    log = Path("command-lines").absolute()
    write_files(site, {"sitecustomize.py": f"open({str(log)!r}, 'ab').write(open('/proc/self/cmdline', 'rb').read())"})
    env = main_index_variables("http://127.0.0.1:1/simple") | {"TOKEN": TOKEN}
    ran = run(*WHEELYARD, "install", "-r", "requirements.txt", "--python=env", "--json", env=env).ok()
    assert "einops-1" in versions_in("env")
    assert b"pip\0install" in log.read_bytes()
    assert TOKEN not in log.read_text()
    assert TOKEN not in ran.text


def test_git_gets_its_password_but_not_on_its_command_line(index, monkeypatch):
    log = Path("command-lines").absolute()
    write_files("bin", {"git": f'#!/bin/sh\necho "$@" >> "{log}"\nexec {shutil.which("git")} "$@"'})
    Path("bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    index.status = 401
    source = {"git": index.root.replace("://", f"://me:{TOKEN}@") + "/a.git", "ref": "v1"}
    write_matrix(Path(), {"demo": {"versions": "1.0", "source": source}})
    assert TOKEN not in wheelyard("plan").text
    assert f"Basic {b64encode(f'me:{TOKEN}'.encode()).decode()}" in index.authorizations
    assert "ls-remote" in log.read_text()
    assert TOKEN not in log.read_text()

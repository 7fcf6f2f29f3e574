"""`environments:`, with stand-ins for torch: the plan, the pages, and who is given their wheels."""

import json
import shutil
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import run, wheelyard, write_files
from support.environments import (
    PYTHON,
    fake_gpu,
    main_index_variables,
    make_environment,
    site_packages_of,
    torch_wheel,
    versions_in,
)
from support.servers import serving_plainly
from support.stores import links, publisher_for
from support.wheels import add_built_wheel, add_object

from wheelyard.installer.inspection import read_environment
from wheelyard.installer.torch_identity import torch_id_of
from wheelyard.plan.plan_file import read_plan

NGC = "2.11.0a0+eb65b36.nv26.2"
PAGE = "env/lab/simple/demo/index.html"


@pytest.fixture(autouse=True)
def _lab(index, monkeypatch):
    for name, value in main_index_variables(index.url).items():
        monkeypatch.setenv(name, value)
    fake_gpu(monkeypatch, "bin", "No devices were found")
    environment("lab", NGC, "first")
    lab_matrix()


def environment(name, version, binary, cuda="13.1", **options):
    shutil.rmtree(name, ignore_errors=True)
    make_environment(name, torch_wheel(version, cuda, binary=binary), **options)
    return torch_id_of(read_environment(name))


def lab_matrix(packages=("demo",), **keys):
    blank = dict.fromkeys(["torch", "cuda", "python"])
    listed = {name: {"versions": "1.0", "needs": []} for name in packages}
    write_matrix(Path(), listed, **blank | {"environments": {"lab": {"python": "lab/bin/python"}}} | keys)


def publish(*selectors):
    Path("plan.json").write_text(wheelyard("plan", "--json", *selectors).ok().stdout)
    shutil.rmtree("built", ignore_errors=True)
    for job in read_plan(Path("plan.json")).jobs:
        add_built_wheel("built", job)
    return wheelyard("publish", "--json").ok().json


def listed(page=PAGE):
    return [
        name for name in links(publisher_for(Path("wheelhouse").absolute()).store.site, page) if name.endswith(".whl")
    ]


def install(name, *options):
    return wheelyard("install", "demo", "--index=wheelhouse", "--python", name, *options)


def test_an_environment_brings_its_own_axes_and_the_nearest_toolkit():
    plan = wheelyard("plan", "--json").ok().json
    (cell,), (target,) = plan["cells"], plan["targets"].values()
    assert cell.items() >= {"environment": "lab", "torch": "2.11", "cuda": "13.1", "python": PYTHON}.items()
    assert (target["toolkit"], target["torch"]["location"]) == ("13.0", "lab/bin/python")
    assert target["build_requires"] == ["cuda-toolkit[cublas,cufft,curand,cusolver,cusparse,nvrtc,nvtx]==13.0.*"]


def test_a_shards_objects_are_published_without_its_plan():
    Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
    (job,) = read_plan(Path("plan.json")).jobs
    made = add_object("built", job, sees_torch=True)
    wheelyard("publish").ok()
    assert [path.name for path in Path("wheelhouse/objects").rglob("*.obj")] == [made.name]


def test_it_is_one_more_channel_that_selectors_and_exclusions_can_name():
    def environments(*selectors):
        return [cell.get("environment") for cell in wheelyard("plan", "--json", *selectors).ok().json["cells"]]

    lab_matrix(torch="2.11", cuda="13.0", python="3.12")
    assert (environments(), environments("--environment=lab")) == ([None, "lab"], ["lab"])
    assert "no cell matches --environment lob" in wheelyard("plan", "--environment=lob").stderr
    lab_matrix(torch="2.11", cuda="13.0", python="3.12", exclude=[{"environment": "lab"}])
    assert environments() == [None]
    shutil.rmtree("lab")
    assert environments("--environment=none") == [None]
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "matrix.yaml:1: lab: there is no" in ran.stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"environments": {"none": {"python": "lab"}}}, "cannot name an environment"),
        ({"environments": {"../x": {"python": "lab"}}}, "is not a name for an environment"),
        ({"environments": {"lab": {"pyhton": "lab"}}}, "did you mean 'python'?"),
        ({"exclude": [{"environment": "lob"}]}, "lob is not among the environments"),
        ({"torch": "2.11"}, "demo has no python"),
    ],
)
def test_a_mistake_in_the_matrix_is_named(keys, message):
    lab_matrix(**keys)
    assert message in wheelyard("plan").stderr


def test_a_torch_that_cannot_be_built_for_is_bad_input():
    (site_packages_of("lab") / "torch/lib/libtorch_cpu.so").unlink()
    assert "has no lib/libtorch_cpu.so" in wheelyard("plan").stderr
    environment("lab", "2.11.0+cpu", "", cuda=None)
    assert "CPU-only" in wheelyard("plan").stderr


def test_the_id_follows_the_binaries_and_not_the_version():
    first = environment("other", NGC, "first")
    assert environment("other", "2.11.0a0+git1234abc", "first") == first
    assert environment("other", NGC, "second") != first
    assert environment("other", "2.11.0", "first") != first


@pytest.mark.parametrize("pip", [True, False], ids=["pip", "uv"])
def test_its_wheel_goes_to_the_same_torch_anywhere(pip):
    (command,) = publish()["install"]
    torch_id = environment("twin", NGC, "first", pip=pip)
    assert install("twin", "--json").ok().json["channel"] == "env/lab"
    assert versions_in("twin") == [f"demo-1.0+cu131torch2.11.id{torch_id}", f"torch-{NGC}"]
    environment("twin", NGC, "first", pip=True)
    run("sh", "-c", f". twin/bin/activate && {command['command']}").ok()
    assert len(versions_in("twin")) == 2


@pytest.mark.parametrize(
    ("version", "binary", "message"),
    [(NGC, "second", "NGC container, whose ABI is no release's"), ("2.11.0", "first", "fits torch build")],
)
def test_its_wheel_is_refused_beside_any_other_torch(version, binary, message):
    publish()
    environment("other", version, binary)
    with serving_plainly("wheelhouse") as url:
        for ran in (install("other"), run("other/bin/python", "wheelhouse/install.py", "demo", "--index", url)):
            assert ran.status == 1
            assert message in ran.stderr
            assert len(versions_in("other")) == 1


def test_a_releases_wheel_is_refused_beside_an_environments_torch():
    environment("lab", NGC, "first", cuda="13.0")
    lab_matrix(torch="2.11", cuda="13.0", python=PYTHON)
    publish("--environment=none")
    assert "`wheelyard install demo --build` builds one" in install("lab").stderr
    publish()
    assert ".id" in install("lab", "--json").ok().json["wheels"][0]


def test_a_replaced_torch_is_built_for_again_and_the_index_lists_only_that():
    lab_matrix(["demo", "second"])
    publish()
    (first,) = listed()
    environment("old", NGC, "first")
    environment("lab", NGC, "second")
    assert "missing: its torch was replaced" in wheelyard("plan").ok().stdout
    assert "env/lab now lists the wheels for" in publish("--package=demo")["notes"][0]
    assert len(listed()) == 1
    assert listed() == listed("env/lab/index.html") != [first]
    assert listed("env/lab/simple/second/index.html") == []
    assert install("old", "--json").ok().json["wheels"] == [first]

    environment("lab", NGC, "first")
    assert "env/lab now lists" in wheelyard("release").ok().stdout
    assert (listed(), len(listed("env/lab/simple/second/index.html"))) == ([first], 1)
    wheelyard("audit", "--deep").ok()


def test_an_environments_wheels_are_in_the_catalog_and_install_from_a_plain_server():
    publish()
    catalog = json.loads(Path("wheelhouse/catalog/demo.json").read_bytes())
    assert [wheel["cell"]["environment"] for wheel in catalog["wheels"]] == ["lab"]
    with serving_plainly("wheelhouse") as url:
        wheelyard("audit", "--url", url).ok()
        wheelyard("install", "demo", f"--index={url}/env/lab/simple/", "--python=lab").ok()


def test_its_wheels_are_yanked_by_its_name():
    publish()
    wheelyard("yank", "--package=demo", "--version=1.0", "--environment=lab", "--reason=wrong").ok()
    assert "is yanked (wrong)" in install("lab").stderr


@pytest.mark.parametrize("pin", ["demo==0.9", "demo==1.0+nv26", "demo @ file:///opt/demo"])
def test_a_package_that_pip_constraint_holds_is_not_replaced(pin, monkeypatch):
    publish()
    monkeypatch.setenv("PIP_CONSTRAINT", str(write_files(".", {"constraint.txt": pin}) / "constraint.txt"))
    ran = wheelyard("install", "demo==1.0", "--index=wheelhouse", "--python=lab")
    assert ran.status == 1
    assert "constraint.txt:1 allows only demo" in ran.stderr

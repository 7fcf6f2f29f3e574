"""Discovery, scheduling, sessions, and the workflows' steps."""

import json
import re
import socket
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML
from support.builds import write_matrix
from support.commands import REPOSITORY, ci_step, ci_summary, git_repository, run, wheelyard, write_files
from support.wheels import add_built_wheel, add_failure, add_object, empty_library, write_wheel

from wheelyard.jobs.records import Cost
from wheelyard.plan.plan_file import read_plan
from wheelyard.wheels.built import BuiltFolder

DEMO = {"demo": {"versions": "1.0"}}


def plan(*options):
    return wheelyard("plan", "--json", *options).ok().json


@pytest.fixture
def torches(index):
    """PyPI has a torch 2.17 for CUDA 13.4. PyTorch's index has it for CUDA 14.0 too, and answers 403 for the rest."""

    def add(version, python, folder="simple", **options):
        name = f"torch-{version}-{python}-{python}-manylinux_2_28_x86_64.whl"
        index.add(
            name,
            write_wheel("wheels", name, requires=["cuda-toolkit[cudart]==13.4.1"]).read_bytes(),
            folder=folder,
            **options,
        )

    add("2.17.0", "cp312")
    add("2.17.0", "cp316")
    add("2.18.0rc1", "cp312")
    add("2.19.0", "cp312", yanked=True)
    add("2.17.0+cu140", "cp312", folder="whl/cu140")
    index.missing = 403
    return {"pypi": index.url, "torch": f"{index.root}/whl"}


def test_a_new_torch_and_a_new_cuda_are_found_and_planned_first(torches, tmp_path):
    write_matrix(tmp_path, DEMO, torch=">=2.16", cuda=None, python=["3.12", ">=3.16"], mirrors=torches)
    planned = plan()
    assert [(job["torch"], job["cuda"], job["pythons"]) for job in planned["jobs"]] == [
        ("2.17", "14.0", ["3.12"]),
        ("2.17", "13.4", ["3.12", "3.16"]),
        ("2.16", "13.2", ["3.12"]),
    ]
    assert planned["unreachable"] == []
    write_matrix(tmp_path, DEMO, torch="latest", cuda="14.0", mirrors=torches)
    assert [job["torch"] for job in plan()["jobs"]] == ["2.17"]


def test_a_torch_that_no_index_has_is_bad_input(torches, tmp_path):
    write_matrix(tmp_path, DEMO, torch="2.19", mirrors=torches, unknown="key")
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "there is no torch 2.19" in ran.stderr
    assert "unknown key" in ran.stderr


def test_an_index_that_cannot_be_reached_is_reported_and_fails_the_run(torches, tmp_path, outputs):
    write_matrix(tmp_path, DEMO, torch=">=2.16", cuda=None, mirrors=torches | {"torch": "http://127.0.0.1:1"})
    ran = wheelyard("ci", "plan", "--stages=2").ok()
    assert "warning: PyTorch's index may have torch builds that are not planned" in ran.stderr
    assert "Not reached" in Path("summary").read_text()
    assert len(read_plan(Path("plan.json")).jobs) == 2
    assert ci_summary().status == 1


def test_shards_follow_the_recipes_estimate_and_then_the_recorded_cost(tmp_path):
    write_matrix(tmp_path, {"demo": {"versions": ["1.0", "2.0"], "cpu_hours": 10}}, gpus=["8.0", "9.0"])
    Path("plan.json").write_text(json.dumps(plan()))
    job = read_plan(Path("plan.json")).jobs[0]
    assert (job.cpu_hours, job.shards) == (20.01, 3)
    record = add_built_wheel("built", job)
    BuiltFolder(Path("built")).add(type(record)(**vars(record) | {"cost": Cost(cold_cpu_seconds=12 * 3600)}))
    wheelyard("publish", "built").ok()
    assert [(job["cpu_hours"], job["shards"]) for job in plan()["jobs"]] == [(12.01, 2)]
    assert "about 12.0 CPU-hours" in wheelyard("plan").stdout


def test_a_job_that_keeps_timing_out_goes_behind_the_rest_with_more_shards(tmp_path, outputs):
    write_matrix(tmp_path, {"demo": {"versions": ["1.0", "2.0", "3.0"]}}, max_jobs=1)
    Path("built").mkdir()
    turns = []
    for _ in range(4):
        wheelyard("ci", "plan", "--stages=2").ok()
        (job,) = read_plan(Path("plan.json")).jobs
        turns.append((job.version, job.shards))
        ci_step("publish", job.id).ok()
    assert turns == [("3.0", 1), ("2.0", 1), ("1.0", 1), ("3.0", 2)]
    assert {cell["state"] for cell in plan()["cells"]} == {"missing"}


def test_more_than_256_jobs_are_split_and_each_has_its_runner(tmp_path, outputs):
    packages = {
        "demo": {"versions": [f"1.{minor}" for minor in range(150)]},
        "causal-conv1d": {"versions": "9", "runners": {"x86_64": ["self-hosted", "big"]}},
    }
    write_matrix(tmp_path, packages, arch=["x86_64", "aarch64"], max_jobs=1000, gpu_runners={"x86_64": "gpu"})
    wheelyard("ci", "plan", "--stages=2", "--package=", "--torch= ").ok()
    batches = [json.loads(batch["jobs"]) for batch in json.loads(outputs()["batches"])]
    assert list(map(len, batches)) == [256, 46]
    assert [(job["runner"], job["gpu_test"]) for job in batches[0][:4]] == [
        (["self-hosted", "big"], True),
        (["ubuntu-24.04-arm"], False),
        (["ubuntu-24.04"], False),
        (["ubuntu-24.04-arm"], False),
    ]
    wheelyard("ci", "plan", "--stages=2", "--dry-run").ok()
    assert outputs()["batches"] == "[]"


def test_a_workflow_builds_each_job_by_its_own_session(torches, index, tmp_path, outputs):
    index.add("demo-2.0.tar.gz")
    write_matrix(tmp_path, {"demo": {"versions": ["1.0", "latest"]}}, torch=">=2.16", cuda="<14", mirrors=torches)
    wheelyard("ci", "plan", "--stages=2").ok()
    jobs = json.loads(json.loads(outputs()["batches"])[0]["jobs"])
    assert [job["by_hand"].removeprefix("scripts/nox -s ").removesuffix(" --retry-failed") for job in jobs] == [
        "build -- --package=demo --version=2.0 --cuda=13.4 --torch=2.17 --arch=x86_64",
        "build -- --package=demo --version=1.0 --cuda=13.4 --torch=2.17 --arch=x86_64",
        "'wheel(demo-cu132torch2.16-x86_64)' -- --version=2.0",
        "'wheel(demo-1.0-cu132torch2.16-x86_64)' --",
    ]
    wheelyard("init", "--github", "--source=git+https://example.invalid/w@abc").ok()
    listed = run("scripts/nox", "--list", "--json", env={"WHEELYARD_PYTHON": sys.executable}).ok().json
    assert {job["session"] for job in jobs} <= {session["session"] for session in listed}


@pytest.mark.parametrize(
    ("torch", "cuda", "python"), [("2.17", "134", "cp312"), ("2.16", "140", "cp312"), ("2.16", "132", "cp316")]
)
def test_what_is_newer_than_our_table_can_be_adopted(torches, index, tmp_path, torch, cuda, python):
    index.add(f"torch-{torch}.0+cu{cuda}-{python}-{python}-manylinux_2_28_x86_64.whl", folder=f"whl/cu{cuda}")
    write_matrix(tmp_path, DEMO, mirrors=torches)
    wheel = write_wheel("in", f"demo-1.0-{python}-{python}-linux_x86_64.whl", {"demo/lib.so": empty_library()})
    ran = wheelyard("adopt", wheel, "--no-import", "--json", "--torch", torch, "--cuda", cuda)
    assert ran.ok().json["published"][0]["filename"].startswith(f"demo-1.0+cu{cuda}torch{torch}-{python}")
    assert "only for 13.4, 14.0" in wheelyard("adopt", wheel, "--torch=2.17", "--cuda=13.2").stderr


def test_a_folder_store_on_github_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    write_matrix(tmp_path, DEMO)
    assert "WHEELYARD_STORE" in wheelyard("ci", "plan", "--stages=2").stderr


def test_a_preview_has_what_is_new_or_changed_and_one_cell_of_each(tmp_path, outputs):
    same = {"same": {"versions": "1"}}
    write_matrix(tmp_path / "base", same | DEMO, python=["3.11", "3.12"])
    write_matrix(
        tmp_path,
        same | {"demo": {"versions": "1.0", "unity": True}, "new": {"versions": ["1", "2"]}},
        python=["3.11", "3.12"],
    )
    wheelyard("ci", "preview", "base/matrix.yaml").ok()
    assert [(job.package, job.version, len(job.pythons)) for job in read_plan(Path("plan.json")).jobs] == [
        ("new", "2", 1),
        ("demo", "1.0", 1),
    ]
    assert "| same |" not in Path("summary").read_text()


def test_a_pull_request_probes_the_corners_that_it_does_not_build(tmp_path, outputs):
    write_matrix(tmp_path, DEMO, torch=["2.9", "2.10", "2.11"], python=["3.11", "3.12", "3.13"])
    wheelyard("ci", "preview", "absent.yaml").ok()
    (built,) = read_plan(Path("plan.json")).jobs
    probed = {(cell["torch"], cell["python"]) for cell in json.loads(outputs()["probes"])}
    assert probed == {("2.9", "3.11"), ("2.11", "3.13")} - {(built.channel.torch, *built.pythons)}


def test_a_run_starts_no_more_jobs_than_its_outputs_hold(tmp_path, outputs):
    write_matrix(tmp_path, {"demo": {"versions": [f"1.{minor}" for minor in range(1024)]}}, max_jobs=1024)
    wheelyard("ci", "plan", "--stages=2").ok()
    assert len(outputs()["batches"].encode("utf-16")) < 1_000_000
    planned = read_plan(Path("plan.json"))
    assert 500 < len(planned.jobs) < 1024
    assert "GitHub passes on no more jobs" in Path("summary").read_text()


def test_the_summary_has_causes_and_commands_and_keeps_a_packages_text_as_text(tmp_path, outputs):
    write_matrix(tmp_path, DEMO, python=["3.11", "3.12"], url="https://wheels.example.com")
    wheelyard("ci", "plan", "--stages=2").ok()
    (job,) = read_plan(Path("plan.json")).jobs
    wheel = add_built_wheel("built", job)
    add_failure("built", job, job.cells[1], error="![x](y) | <img>\n# big")
    ci_step("publish", job.id).ok()
    assert Path(outputs()["checksums"]).read_text() == f"{wheel.sha256}  {wheel.filename}\n"
    assert ci_summary().status == 1
    summary = Path("summary").read_text()
    assert r"| !\[x\](y) \| \<img\> \# big |" in summary
    assert "--extra-index-url https://wheels.example.com/cu130/torch2.11/simple/" in summary


def test_sessions_are_listed_offline_and_run_the_command(tmp_path):
    packages = {"transformer-engine": {"versions": ["2.12.0", "2.21.0", "latest"]}}
    with socket.create_server(("127.0.0.1", 0)) as silent:  # asking it would hang
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        write_matrix(tmp_path, packages, torch=["2.11", ">=2.40"], mirrors={"pypi": address, "torch": address})
        assert (
            len(wheelyard("init", "--github", "--source=git+https://example.invalid/w@abc").ok().stdout.splitlines())
            == 11
        )
        env = {"WHEELYARD_PYTHON": sys.executable}
        sessions = run("scripts/nox", "--list", "--json", "-t", "cu130", env=env).ok().json
    assert {session["session"]: session["tags"] for session in sessions} == {
        f"wheel(transformer-engine-{version}cu130torch2.11-x86_64)": [
            "transformer-engine",
            "cu130",
            "torch2.11",
            "x86_64",
        ]
        for version in ("2.12.0-", "")
    }
    write_matrix(tmp_path, DEMO)
    assert run("scripts/nox", "-s", "plan", "--", "--json", env=env).ok().json["cells"][0]["package"] == "demo"
    assert Path(".github/workflows/job.yml").read_text() == (REPOSITORY / ".github/workflows/job.yml").read_text()


def test_no_job_that_runs_a_packages_code_can_write_or_is_handed_the_token():
    texts = {path.stem: path.read_text() for path in (REPOSITORY / ".github/workflows").glob("*.yml")}
    jobs = {name: YAML(typ="safe").load(text)["jobs"] for name, text in texts.items()}
    assert [job["permissions"] for job in (jobs["job"]["make"], jobs["release"]["plan"])] == [{"contents": "read"}] * 2
    for name in ("build", "pull-request"):
        assert not re.search(r": write\b|write-all|github\.token|secrets[.:]", texts[name])
        assert texts[name].count("actions/checkout@") == texts[name].count("persist-credentials: false")


def test_init_updates_the_workflows_that_git_has_and_keeps_the_users_own_files():
    def init(commit):
        return wheelyard("init", "--github", f"--source=git+https://example.invalid/w@{commit}")

    init("old").ok()
    workflow = Path(".github/workflows/job.yml")
    current = workflow.read_text()
    edits = {"matrix.yaml": "# mine", "noxfile.py": "# mine", str(workflow): "# of an earlier release"}
    write_files(".", edits)
    refused = init("new")
    assert refused.status == 2
    assert f"{workflow} would be replaced, but git does not have it as it is" in refused.stderr
    assert workflow.read_text() == "# of an earlier release"

    git_repository(".")
    assert "The workflows are up to date" in init("new").ok().stdout
    assert workflow.read_text() == current
    assert "w@new" in Path("scripts/requirements.txt").read_text()
    assert Path("matrix.yaml").read_text() == Path("noxfile.py").read_text() == "# mine"


def test_init_pins_all_that_runs_beside_the_credential():
    wheelyard("init", "--github", "--source=git+https://example.invalid/w@abc").ok()
    pins = [Requirement(line) for line in Path("scripts/constraints.txt").read_text().splitlines()]
    assert all(str(pin.specifier).startswith("==") for pin in pins)
    wanted, seen = ["wheelyard", "hatchling"], set()
    while wanted:
        for requirement in map(Requirement, metadata.requires(wanted.pop()) or ()):
            name = canonicalize_name(requirement.name)
            if name not in seen and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
                seen.add(name)
                wanted.append(name)
    assert "boto3" in seen
    assert seen | {"hatchling"} <= {pin.name for pin in pins}


def test_a_missing_container_engine_is_said_at_once(tmp_path, monkeypatch):
    write_matrix(tmp_path, DEMO, builder="cibuildwheel")
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = wheelyard("build")
    assert ran.status == 1
    assert "docker or podman is not installed" in ran.stderr


def test_a_bare_nox_builds_and_publishes_nothing(tmp_path):
    write_matrix(tmp_path, DEMO)
    wheelyard("init", "--github", "--source=git+https://example.invalid/w@abc").ok()
    assert "No sessions selected" in run("scripts/nox", env={"WHEELYARD_PYTHON": sys.executable}).ok().stdout


def test_a_plan_that_a_build_has_replaced_publishes_nothing(tmp_path, outputs):
    write_matrix(tmp_path, DEMO)
    wheelyard("ci", "plan", "--stages=2").ok()
    (job,) = json.loads(json.loads(outputs()["batches"])[0]["jobs"])
    add_built_wheel("built", read_plan(Path("plan.json")).jobs[0])
    command = ["ci", "publish", "--job", job["id"], "--plan-sha256", job["plan_sha256"]]
    command += ["--built-sha256", BuiltFolder(Path("built")).digest()]
    true = Path("plan.json").read_text()
    Path("plan.json").write_text(true.replace('"install": "demo"', '"install": "malware"'))
    assert wheelyard(*command).status == 1
    assert not Path("wheelhouse").exists()
    Path("plan.json").write_text(true)
    wheelyard(*command).ok()


def test_a_gpu_test_that_no_runner_could_pass_is_refused(tmp_path, outputs):
    write_matrix(tmp_path, {"causal-conv1d": {"versions": "1.7.0"}}, require_gpu_test=True)
    assert "`gpu_runners` for x86_64" in wheelyard("ci", "plan", "--stages=2").stderr


def stages(outputs):
    names = ("batches", "batches_2", "batches_3")
    return [
        [job for batch in json.loads(outputs().get(name, "[]")) for job in json.loads(batch["jobs"])] for name in names
    ]


def test_shards_run_before_their_job_and_the_jobs_that_follow_it_after(tmp_path, outputs):
    write_matrix(
        tmp_path, {"demo": {"versions": "1", "cpu_hours": 10, "torch_free_kernels": True}}, torch=["2.11", "2.12"]
    )
    wheelyard("ci", "plan", "--stages=3").ok()
    assert [[(job["name"], job["shard"], job["shard_count"]) for job in stage] for stage in stages(outputs)] == [
        [(f"demo-1-cu130torch2.12-x86_64.shard{number}", f"{number}/2", 1) for number in (1, 2)],
        [("demo-1-cu130torch2.12-x86_64", "", 1)],
        [("demo-1-cu130torch2.11-x86_64", "", 1)],
    ]


@pytest.mark.parametrize("replaced", ["object", "wheel", "test", "everything"])
def test_an_artifact_that_another_job_has_changed_publishes_nothing(tmp_path, outputs, replaced):
    write_matrix(tmp_path, DEMO)
    wheelyard("ci", "plan", "--stages=2").ok()
    (job,) = read_plan(Path("plan.json")).jobs
    Path("built").mkdir()
    if replaced != "everything":  # else its runner was lost, and gave no digest
        add_built_wheel("built", job, objects=[add_object("built", job)])
        Path("built/failed.gpu-test.json").write_text("{}")
    wheelyard("ci", "digest").ok()
    if replaced == "test":
        Path("built/failed.gpu-test.json").unlink()
    elif replaced == "object":
        add_object("built", job, "another job's")
    else:
        add_built_wheel("built", job, marker="another job's")
    digests = [f"--built-sha256={outputs()['built']}", f"--tests-sha256={outputs()['tests']}"]
    ran = ci_step("publish", job.id, *digests)
    assert ran.status == 1
    assert "another job of this run may have replaced it" in ran.text
    assert [*Path("wheelhouse").rglob("*.whl"), *Path("wheelhouse").rglob("*.obj")] == []
    assert [cell["state"] for cell in plan()["cells"]] == ["missing"]


def test_a_shard_publishes_only_objects(tmp_path, outputs):
    write_matrix(tmp_path, DEMO)
    wheelyard("ci", "plan", "--stages=2").ok()
    (job,) = read_plan(Path("plan.json")).jobs
    add_built_wheel("built", job, objects=[add_object("built", job)])
    ci_step("publish", job.id, "--shard").ok()
    assert [len(list(Path("wheelhouse").rglob(kind))) for kind in ("*.whl", "*.obj")] == [0, 1]


@pytest.mark.parametrize("left_out", ["--plan-sha256", "--built-sha256"])
def test_nothing_is_published_without_its_digest(tmp_path, outputs, left_out):
    write_matrix(tmp_path, DEMO)
    wheelyard("ci", "plan", "--stages=2").ok()
    (job,) = json.loads(json.loads(outputs()["batches"])[0]["jobs"])
    add_built_wheel("built", read_plan(Path("plan.json")).jobs[0])
    wheelyard("ci", "digest").ok()
    digests = {"--plan-sha256": job["plan_sha256"], "--built-sha256": outputs()["built"]}
    ran = wheelyard("ci", "publish", "--job", job["id"], *(f"{k}={v}" for k, v in digests.items() if k != left_out))
    assert ran.status == 2
    assert f"Missing option '{left_out}'" in ran.stderr
    assert not Path("wheelhouse").exists()

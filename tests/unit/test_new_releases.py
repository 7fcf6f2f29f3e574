"""What `plan` makes of a release that the recipe's authors have not seen."""

import json
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard, write_files
from support.wheels import add_built_wheel, add_object, sdist_bytes

from wheelyard.jobs.records import Cost
from wheelyard.plan.plan_file import read_plan

pytestmark = pytest.mark.usefixtures("own_cache")
PATCH = """\
--- a/common.h
+++ b/common.h
@@ -1,2 +1,2 @@
-#include <c10/util/Half.h>
+struct Half;
 // shared by all kernels
"""
SOURCE = {
    "setup.py": "setup(ext_modules=[CUDAExtension('ops', ['a.cu', 'b.cu', 'c.cu', 'backward.cu', 'ops.cpp'])])",
    "common.h": "#include <c10/util/Half.h>\n// shared by all kernels\n",
    "backward.h": '#include "common.h"',
    "backward.cu": '#include "backward.h"',
    "ops.cpp": "#include <torch/extension.h>\nstd::string name;",
    "examples/unused.cu": "#include <torch/extension.h>",
    **dict.fromkeys(["a.cu", "b.cu", "c.cu"], '#include "common.h"'),
}
RECIPE = {
    "cpu_hours": 20,
    "optional_patches": ["torch-free.patch"],
    "torch_free_kernels": True,
    "oldest_toolkit": True,
    "shared_ptx": [{"targets": ["8.0", "9.0"], "versions": "1.0", "toolkits": "13.0"}],
}
TORCHES = ["2.11", "2.12", "2.13", "2.14"]
SHARED, EACH_TARGET, EACH_TORCH = [24, 0, 0, 0], [40, 0, 0, 0], [24, 24, 24, 24]


@pytest.fixture
def release(index):
    write_files(".", {"torch-free.patch": PATCH})

    def release(version, changes=()):
        index.add(f"demo-{version}.tar.gz", sdist_bytes(f"demo-{version}", SOURCE | dict(changes)))

    return release


@pytest.fixture
def planned(index):
    def planned(versions):
        keys = {"torch": TORCHES, "gpus": ["8.0", "9.0"], "mirrors": {"pypi": index.url}, "store": "wheelhouse"}
        write_matrix(Path(), {"demo": RECIPE | {"versions": versions}}, **keys)
        Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
        return read_plan(Path("plan.json"))

    return planned


def hours(jobs):
    return [round(job.cpu_hours) for job in jobs]


def summary_of_run(event, monkeypatch):
    for name, value in {"EVENT_NAME": event, "OUTPUT": "output", "STEP_SUMMARY": "summary"}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    wheelyard("ci", "plan", "--stages=4").ok()
    return Path("summary").read_text()


def publish_kernels_of(job):
    seconds = job.shared_hours * 3600
    cost = Cost(cold_cpu_seconds=seconds, shared_cpu_seconds=seconds, target_weight=job.target_weight)
    add_built_wheel("built", job, objects=[add_object("built", job, cpu_seconds=seconds)], cost=cost)
    wheelyard("publish", "built").ok()


@pytest.mark.parametrize(
    ("changes", "expected", "cause"),
    [
        ({"a.cu": "// #include <torch/torch.h>\n#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800"}, SHARED, None),
        ({"third_party/lib/lib.h": "#if __CUDA_ARCH__ >= 900", "a.cu": '#include "lib/lib.h"'}, SHARED, None),
        ({"common.h": "#include <c10/util/BFloat16.h>\n"}, EACH_TORCH, "torch-free.patch no longer applies"),
        ({"backward.h": "#include <ATen/ATen.h>"}, EACH_TORCH, "backward.h includes ATen/ATen.h"),
        ({"backward.h": "struct Params { std::string name; };"}, EACH_TORCH, "backward.h uses std::string"),
        ({"backward.h": "#if __cplusplus >= 202002L"}, EACH_TORCH, "backward.h uses __cplusplus >"),
        ({"backward.h": "#if (__CUDA_ARCH__ >= 900)"}, EACH_TARGET, "tests __CUDA_ARCH__ >= 900"),
        ({"b.cu": "#if __CUDA_ARCH__ == 800"}, EACH_TARGET, "tests __CUDA_ARCH__ == 800"),
        ({"b.cu": "NV_IF_TARGET(NV_PROVIDES_SM_90, (fast();))"}, EACH_TARGET, "tests NV_PROVIDES_SM_90"),
        ({"b.cu": "#ifdef CUTE_ARCH_TMA_SM90_ENABLED"}, EACH_TARGET, "tests CUTE_ARCH_TMA_SM90_ENABLED"),
        ({"b.cu": "#ifdef CUTE_ARCH_CP_ASYNC_SM80_ENABLED"}, SHARED, None),
        ({"b.cu": "#ifdef CUTE_ARCH_MMA_SM89_ENABLED"}, EACH_TARGET, "tests CUTE_ARCH_MMA_SM89_ENABLED"),
        ({"b.cu": "#if 900 <= __CUDA_ARCH__"}, EACH_TARGET, "tests __CUDA_ARCH__"),
        ({"b.cu": "#if __CUDA_ARCH__ >= 90 * 10"}, EACH_TARGET, "tests __CUDA_ARCH__"),
        ({"b.cu": "#ifdef __CUDA_ARCH_FEAT_SM90_ALL"}, EACH_TARGET, "tests __CUDA_ARCH_FEAT_SM90_ALL"),
    ],
)
def test_it_keeps_each_saving_that_its_code_does_not_contradict(release, planned, changes, expected, cause):
    release("1.1", changes)
    plan = planned("latest")
    assert hours(plan.jobs) == expected
    notes = [
        note
        for note in json.loads(Path("plan.json").read_text())["notes"]
        if "costs more than its recipe expects" in note
    ]
    assert [cause in note for note in notes] == ([True] if cause else [])


def test_the_second_of_two_versions_waits_for_the_first_and_counts_only_the_files_that_differ(release, planned):
    release("1.0")
    release("1.1", {"backward.h": '#include "common.h"\nint fixed;'})
    first, second, *others = planned(["1.0", "1.1"]).jobs
    assert (hours([first, second]), second.follows, sum(hours(others))) == ([24, 6], first.id, 0)
    assert [folder.split("/")[-2].split("-")[0] for folder in second.borrows_from] == [first.version]


def test_versions_with_no_file_in_common_do_not_wait_for_each_other(release, planned):
    release("1.0")
    release("1.2", dict.fromkeys(["a.cu", "b.cu", "c.cu", "backward.cu"], "int new;"))
    first, second, *_ = planned(["1.0", "1.2"]).jobs
    assert (hours([first, second]), second.follows, second.borrows_from) == ([24, 24], None, ())


def test_it_borrows_from_a_version_that_has_left_the_matrix(release, planned):
    release("1.0")
    release("1.1", {"backward.h": '#include "common.h"\nint fixed;'})
    publish_kernels_of(planned("1.0").jobs[0])
    first, *others = planned("1.1").jobs
    assert (hours([first, *others]), first.follows, len(first.borrows_from)) == ([6, 0, 0, 0], None, 1)


def test_it_counts_on_no_more_than_the_other_version_has_in_the_store(release, planned):
    release("1.0")
    release("1.1")
    add_object("built", planned("1.0").jobs[0], cpu_seconds=2 * 3600)
    wheelyard("publish", "built").ok()
    assert hours(planned("1.1").jobs) == [22, 0, 0, 0]


def test_a_scheduled_run_does_not_take_the_recipes_word_for_a_source_that_it_cannot_fetch(
    release, planned, index, monkeypatch
):
    release("1.1")
    del index.files["demo-1.1.tar.gz"]
    assert hours(planned("latest").jobs) == SHARED
    assert "its source could not be fetched" in summary_of_run("schedule", monkeypatch)
    assert read_plan(Path("plan.json")).jobs == ()


@pytest.mark.parametrize(
    ("changes", "versions", "event", "is_held"),
    [
        ({"common.h": "#include <c10/util/BFloat16.h>\n"}, "latest", "schedule", True),
        ({"common.h": "#include <c10/util/BFloat16.h>\n"}, "latest", "workflow_dispatch", False),
        ({"common.h": "#include <c10/util/BFloat16.h>\n"}, ["1.1", "latest"], "schedule", False),
        ({"b.cu": "#if __CUDA_ARCH__ == 800"}, "latest", "schedule", False),
    ],
)
def test_a_scheduled_run_leaves_a_costly_version_to_a_person(
    release, planned, monkeypatch, changes, versions, event, is_held
):
    release("1.0")
    release("1.1", changes)
    publish_kernels_of(planned("1.0").jobs[0])
    planned(versions)
    summary = summary_of_run(event, monkeypatch)
    assert len(read_plan(Path("plan.json")).jobs) == (0 if is_held else len(TORCHES))
    assert ("would take 96 CPU-hours, and the version before it 24" in summary) == is_held

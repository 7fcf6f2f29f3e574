"""A plan counts shared work once, and leaves out what the store has."""

import json
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard
from support.wheels import add_built_wheel, add_object

from wheelyard.jobs.records import Cost
from wheelyard.plan.plan_file import read_plan

SHARING = {"versions": "1.0", "cpu_hours": 10, "torch_free_kernels": True, "oldest_toolkit": True}
FOUR_TARGETS = ["8.0", "9.0", "10.0", "12.0"]
CLAIM = {"targets": ["8.0", "9.0"], "versions": "1.0", "toolkits": "13.0"}


def planned(package=SHARING, **keys):
    write_matrix(Path(), {"demo": package}, **{"torch": ["2.11", "2.12", "2.13"]} | keys)
    Path("plan.json").write_text(wheelyard("plan", "--json").ok().stdout)
    return read_plan(Path("plan.json")).jobs


def hours(jobs):
    return [round(job.cpu_hours) for job in jobs]


def test_one_job_compiles_a_set_of_kernels_in_shards_and_the_others_follow_it():
    jobs = planned()
    assert (hours(jobs), [job.shards for job in jobs]) == ([10, 0, 0], [2, 1, 1])
    document = json.loads(Path("plan.json").read_text())
    assert [job["needs"] for job in document["jobs"]] == [[], [jobs[0].id], [jobs[0].id]]
    assert round(document["cpu_hours"]) == 10
    assert "demo takes 10 CPU-hours: 10 for 1 set of kernels that torches share" in wheelyard("plan").stdout


def test_a_follower_that_is_selected_alone_compiles_them_itself():
    planned()
    (job,) = wheelyard("plan", "--json", "--torch=2.11").ok().json["jobs"]
    assert (round(job["cpu_hours"]), job["needs"]) == (10, [])


def test_with_no_promise_from_the_recipe_each_job_counts_in_full():
    assert hours(planned({"versions": "1.0", "cpu_hours": 10})) == [10, 10, 10]
    assert "20 by patching torch out of demo's kernels" in wheelyard("plan").stdout


@pytest.mark.parametrize(("kernels", "expected"), [(True, 10), (False, 30)])
def test_pythons_share_kernels_but_each_compiles_a_package_that_has_none(kernels, expected):
    package = {"versions": "1.0", "cpu_hours": 10, "kernels": kernels}
    assert hours(planned(package, torch="2.11", python=["3.11", "3.12", "3.13"])) == [expected]


def test_what_the_store_has_is_left_out_until_it_is_lost():
    first = planned()[0]
    half = add_object("built", first, "half", cpu_seconds=4 * 3600)
    wheelyard("publish", "built").ok()
    assert hours(planned()) == [6, 0, 0]

    rest = add_object("built", first, "rest", cpu_seconds=3 * 3600)
    cost = Cost(cold_cpu_seconds=7 * 3600, shared_cpu_seconds=7 * 3600, target_weight=1)
    add_built_wheel("built", first, objects=[half, rest], cost=cost)
    wheelyard("publish", "built").ok()
    assert [(round(job.cpu_hours), job.follows) for job in planned()] == [(0, None), (0, None)]

    next(Path("wheelhouse").rglob(rest.name)).unlink()
    assert hours(planned()) == [3, 0]


@pytest.mark.parametrize(
    ("cuda", "torch", "gpus", "toolkit"),
    [
        ("13.2", "2.13", FOUR_TARGETS, "13.0"),
        ("12.9", "2.9", FOUR_TARGETS, "12.8"),
        ("12.9", "2.9", ["8.0", "9.0"], "12.1"),
        ("12.6", "2.9", FOUR_TARGETS, "12.1"),
        ("12.9", "2.9", ["10.0f"], "12.9"),
    ],
)
def test_the_toolkit_is_the_oldest_of_the_major_that_builds_the_channels_targets(cuda, torch, gpus, toolkit):
    assert planned(cuda=cuda, torch=torch, gpus=gpus)[0].target.toolkit == toolkit
    assert planned({"versions": "1.0"}, cuda=cuda, torch=torch, gpus=gpus)[0].target.toolkit == cuda


@pytest.mark.parametrize(
    ("changes", "groups"),
    [
        ({}, [["8.0", "9.0"]]),
        ({"versions": "1.0.post1"}, [["8.0", "9.0"]]),
        ({"versions": "0.9"}, []),
        ({"oldest_toolkit": False}, []),
        ({"gpus": ["9.0", "12.0"]}, []),
        ({"gpus": ["8.0", "9.0a"]}, []),
    ],
)
def test_a_claim_of_shared_ptx_is_made_only_for_its_versions_and_later_and_for_its_toolkits_and_targets(
    changes, groups
):
    package = SHARING | {"shared_ptx": [CLAIM], "gpus": FOUR_TARGETS} | changes
    assert planned(package, torch="2.13", cuda="13.2")[0].shared_ptx == groups


@pytest.mark.parametrize(
    "changes", [{"versions": ">=1.0"}, {"toolkits": ">=12"}, {"targets": ["9.0"]}, {"targets": ["8.0", "9.0a"]}]
)
def test_a_claim_cannot_reach_what_was_not_checked(changes):
    write_matrix(Path(), {"demo": SHARING | {"shared_ptx": [CLAIM | changes]}})
    ran = wheelyard("plan")
    assert ran.status == 2
    assert "shared_ptx" in ran.stderr

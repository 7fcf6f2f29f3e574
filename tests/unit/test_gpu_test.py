"""Whom `gpu-test` blames, with a stand-in for torch whose GPU behaves as it is told."""

import json
from pathlib import Path

import pytest
from support.builds import write_matrix
from support.commands import wheelyard
from support.environments import PYTHON, make_environment, torch_wheel
from support.wheels import add_built_wheel, job_for

from wheelyard.wheels import gpu_tests

GPU = """
import os
cuda = _N(is_available=lambda: True, get_device_capability=lambda: (9, 0), get_device_name=lambda: "H100")
def ones(count, device):
    assert not os.path.exists({broken!r}), "the device does not answer"
    return _N(sum=lambda: _N(item=lambda: count))
"""


@pytest.fixture
def gpu_test(tmp_path):
    wheel = add_built_wheel("built", job_for(pythons=(PYTHON,)))
    torch = torch_wheel("2.11.0", "13.0", code=GPU.format(broken=str(tmp_path / "env/lib/broken")))
    make_environment("env", torch, Path("built", wheel.filename))

    def gpu_test(smoke):
        Path("smoke.py").write_text(smoke)
        write_matrix(tmp_path, {"demo": {"versions": "1.0", "smoke": "smoke.py"}})
        ran = wheelyard("gpu-test", "--python=env")
        return ran, [json.loads(path.read_bytes())["passed"] for path in Path("built").glob("*.gpu-test.json")]

    return gpu_test


def test_a_wrong_result_or_a_hang_on_a_healthy_gpu_is_the_wheels_fault(gpu_test, monkeypatch):
    assert gpu_test("pass")[1] == [True]
    assert gpu_test("raise RuntimeError('CUDA error: an illegal memory access was encountered')")[1] == [False]
    monkeypatch.setattr(gpu_tests, "_SMOKE_SECONDS", 0)
    assert "without finishing" in gpu_test("import time; time.sleep(600)")[0].stdout


@pytest.mark.parametrize(
    "error",
    [
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "CUDA out of memory. Tried to allocate 20.00 MiB",
        "Unable to determine the device handle: GPU has fallen off the bus",
        "an error that plain torch gets too",
    ],
)
def test_trouble_with_the_gpu_records_nothing(gpu_test, error):
    if "plain torch" in error:
        Path("env/lib/broken").touch()
    ran, records = gpu_test(f"raise RuntimeError({error!r})")
    assert (ran.status, records) == (1, [])
    assert "the GPU is not fit for a test" in ran.stderr

"""Which GPUs and driver an environment is taken to have. tests/real/test_doctor.py asks a stand-in for libcuda."""

import pytest
from support.environments import fake_gpu

from wheelyard.installer.gpu_detection import Gpu, find_gpus
from wheelyard.model.gpus import GpuCode
from wheelyard.model.platforms import known_platforms

CARDS = [
    {"compute_cap": "7.5", "name": "Quadro T400", "uuid": "GPU-aaaa-1111"},
    {"compute_cap": "9.0", "name": "NVIDIA H100 80GB HBM3", "uuid": "GPU-bbbb-2222"},
]


def nvidia_smi(driver, cards):
    def output_of(command):
        fields = command[1].removeprefix("--query-gpu=").split(",")[1:]
        if unknown := set(fields) - cards[0].keys():
            return f'Field "{min(unknown)}" is not a valid field to query.'
        return "\n".join(", ".join([driver, *(card[field] for field in fields)]) for card in cards)

    return output_of


@pytest.fixture(autouse=True)
def _on_path(monkeypatch):
    fake_gpu(monkeypatch, "bin", "")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("visible", "capabilities"),
    [(None, ["7.5", "9.0"]), ("1", ["9.0"]), ("1, 0", ["7.5", "9.0"]), ("GPU-bbbb", ["9.0"]), ("", []), ("-1", [])],
)
def test_hidden_gpus_do_not_count(visible, capabilities, monkeypatch):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpus, driver = find_gpus(None, nvidia_smi("580.65.06", CARDS))
    assert [gpu.capability for gpu in gpus] == capabilities
    assert driver == "580.65.06"


def test_a_driver_that_knows_no_compute_capability_is_still_seen():
    found = find_gpus(None, nvidia_smi("470.82.01", [{"name": "Tesla V100-SXM2-16GB"}]))
    assert found == ((Gpu("Tesla V100-SXM2-16GB", "7.0"),), "470.82.01")


@pytest.mark.parametrize(("version", "driver"), [("580.65.06", "580.65.06"), (None, "535.104.05")])
def test_the_library_outranks_nvidia_smi_as_with_forward_compatibility(version, driver):
    from_library = {"gpus": [["NVIDIA H100", "9.0"]], "version": version}
    assert find_gpus(from_library, nvidia_smi("535.104.05", CARDS)) == ((Gpu("NVIDIA H100", "9.0"),), driver)


def test_a_jetson_needs_its_own_cubin_or_ptx():
    orin = known_platforms().capability_of("Jetson Orin")
    codes = [GpuCode(("8.0", "8.6")), GpuCode(("8.7",)), GpuCode(("8.0",), ptx=("8.0",))]
    assert [code.runs_on(orin) for code in codes] == [False, True, True]
    assert not GpuCode(("8.7",)).runs_on("8.9")


def test_dgx_sparks_chip_is_known():
    assert known_platforms().capability_of("NVIDIA GB10") == "12.1"

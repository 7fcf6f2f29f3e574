"""Compares two wheels of mamba-ssm, or two of causal-conv1d, on a GPU: bit for bit, and for speed. It needs torch.

python mamba_gpu_script.py OURS.whl BASELINE.whl
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import torch

ROUNDS = 3
PRECISIONS = (torch.float32, torch.float16, torch.bfloat16)
# Each result by name. A "sum" is added up in an order that differs from run to run, so it has no exact value.
Case = Callable[[], dict[str, torch.Tensor]]


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype)


def scan(dtype: torch.dtype, weights: torch.dtype, length: int, varies: bool) -> tuple[Case, Case]:
    import selective_scan_cuda

    u, z, gradient = (random(4, 768, length, dtype=dtype) for _ in range(3))
    delta = random(4, 768, length, dtype=dtype).abs() / 4
    a = torch.rand(768, 16, device="cuda", dtype=weights) - 1.25  # the state must decay
    b, c = (
        random(4, 1, 16, length * (2 if weights.is_complex else 1), dtype=dtype)
        if varies
        else random(768, 16, dtype=weights)
        for _ in range(2)
    )
    inputs = u, delta, a, b, c, random(768), z, random(768) / 4
    out, states, _ = selective_scan_cuda.fwd(*inputs, True)

    def forward() -> dict[str, torch.Tensor]:
        return dict(zip(("out", "states", "out_z"), selective_scan_cuda.fwd(*inputs, True), strict=True))

    def backward() -> dict[str, torch.Tensor]:
        names = ("du", "ddelta", "sum dA", "sum dB", "sum dC", "sum dD", "sum dbias", "dz")
        results = selective_scan_cuda.bwd(*inputs, gradient, states, out, None, True, False)
        return dict(zip(names, results, strict=True))

    return forward, backward


def scan_cases() -> Iterator[tuple[str, Case]]:
    for dtype, weights in product(PRECISIONS, (torch.float32, torch.complex64)):
        for length, varies in product((100, 4096), (True, False)):
            forward, backward = scan(dtype, weights, length, varies)
            yield f"forward, {dtype}, {weights}", forward
            yield f"backward, {dtype}, {weights}", backward


def convolution(dtype: torch.dtype, weights: torch.dtype, width: int, channels_last: bool) -> tuple[Case, Case, Case]:
    from causal_conv1d import causal_conv1d_fn, causal_conv1d_update

    x = random(8, 4096, 1024, dtype=dtype).transpose(1, 2) if channels_last else random(8, 1024, 4096, dtype=dtype)
    inputs = [
        tensor.requires_grad_() for tensor in (x, random(1024, width, dtype=weights), random(1024, dtype=weights))
    ]
    out = causal_conv1d_fn(*inputs, activation="silu")
    gradient, step, state = torch.randn_like(out), random(64, 1024, dtype=dtype), random(64, 1024, width, dtype=dtype)

    def forward() -> dict[str, torch.Tensor]:
        return {"out": causal_conv1d_fn(*inputs, activation="silu").detach()}

    def backward() -> dict[str, torch.Tensor]:
        gradients = torch.autograd.grad(out, inputs, gradient, retain_graph=True)
        return dict(zip(("dx", "dweight", "dbias"), gradients, strict=True))

    def update() -> dict[str, torch.Tensor]:
        new_state = state.clone()
        return {"out": causal_conv1d_update(step, new_state, *inputs[1:], activation="silu"), "state": new_state}

    return forward, backward, update


def convolution_cases() -> Iterator[tuple[str, Case]]:
    os.environ["CAUSAL_CONV1D_DETERMINISTIC"] = "1"
    for dtype, weights, width, channels_last in product(PRECISIONS, PRECISIONS, (2, 4), (False, True)):
        cases = convolution(dtype, weights, width, channels_last)
        yield from zip((f"{kind}, {dtype}" for kind in ("forward", "backward", "update")), cases, strict=True)


def fingerprint(name: str, tensor: torch.Tensor) -> object:
    if name.startswith("sum"):
        return tensor.cpu()
    assert tensor.isfinite().all(), name
    words = tensor.detach().contiguous().view(torch.uint8).flatten().long()
    return int((words * (torch.arange(len(words), device="cuda") % 65521 + 1)).sum())


def run_cases(folder: str, file: str) -> None:
    sys.path.insert(0, folder)
    torch.manual_seed(0)
    random(8).sum().item()  # starts CUDA
    results, milliseconds = defaultdict(list), defaultdict(float)
    start = time.perf_counter()
    for name, case in convolution_cases() if Path(folder, "causal_conv1d").exists() else scan_cases():
        torch.cuda.synchronize()
        milliseconds.setdefault("import and first call", (time.perf_counter() - start) * 1000)
        results[name] += [fingerprint(*item) for item in case().items()]
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(100_000_000)  # the calls queue up meanwhile, so that the host's speed does not count
        before.record()
        for _ in range(30):
            case()
        after.record()
        after.synchronize()
        milliseconds[name] += before.elapsed_time(after) / 30
    torch.save((dict(results), dict(milliseconds)), file)


def agree(ours: object, theirs: object) -> bool:
    if isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor):
        tolerance = 1e-4 if ours.element_size() > 2 else 1e-2
        return bool((ours - theirs).abs().max() <= tolerance * theirs.abs().max())
    return ours == theirs


def compare(wheels: list[str], scratch: Path) -> bool:
    runs: list[list[tuple[dict, dict]]] = [[], []]
    for number, wheel in enumerate(wheels):
        zipfile.ZipFile(wheel).extractall(scratch / str(number))
    for number in (0, 1) * ROUNDS:
        subprocess.run([sys.executable, __file__, "--run", scratch / str(number), scratch / "results"], check=True)
        runs[number].append(torch.load(scratch / "results"))
    all_agree = True
    print(torch.cuda.get_device_name())
    for name in runs[0][0][1]:
        ours, theirs = (own[0][0].get(name, []) for own in runs)
        differing = sum(not agree(*pair) for pair in zip(ours, theirs, strict=True))
        speeds = " against ".join(f"{statistics.median(run[1][name] for run in own):.3f} ms" for own in runs)
        print(f"{name}: {differing} of {len(ours)} results differ; {speeds}")
        all_agree &= not differing
    return all_agree


if sys.argv[1] == "--run":
    run_cases(*sys.argv[2:])
else:
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if compare(sys.argv[1:], Path(folder)) else 1)

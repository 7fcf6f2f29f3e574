"""Compares two flash-attn wheels on a GPU, bit for bit and for speed. It needs torch and einops.

python flash_attn_gpu_script.py PATCHED.whl UPSTREAM.whl
"""

import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

ROUNDS = 3
Case = Callable[[], list[torch.Tensor]]


def random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, 8, 64, device="cuda", dtype=torch.float16)


def with_gradients(
    function: Callable[..., torch.Tensor], shape: tuple[int, ...], *more: object, **options: object
) -> Case:
    inputs, gradient = [random(*shape).requires_grad_() for _ in range(3)], random(*shape)

    def case() -> list[torch.Tensor]:
        # Without `deterministic`, upstream's own gradients differ from run to run.
        output = function(*inputs, *more, causal=True, deterministic=True, **options)
        return [output.detach(), *torch.autograd.grad(output, inputs, gradient)]

    return case


def in_a_graph(case: Case) -> Case:
    """Two calls in one graph, so that the second has an offset inside it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [*case(), *case()]

    def replay() -> list[torch.Tensor]:
        graph.replay()
        return outputs

    return replay


def cases() -> Iterator[tuple[str, Case]]:
    from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

    starts = torch.tensor([0, 17, 1500, 4000, 8192], device="cuda", dtype=torch.int32)
    lengths = (starts, starts, 4192, 4192)
    query, keys, values, new_key, new_value = (random(4, length) for length in (3, 8192, 8192, 3, 3))
    filled = torch.tensor([5, 1000, 4097, 8000], device="cuda", dtype=torch.int32)

    def kv_cache() -> list[torch.Tensor]:
        return [
            flash_attn_with_kvcache(query, keys, values, new_key, new_value, cache_seqlens=filled, causal=True),
            keys,
        ]

    yield "forward and backward", with_gradients(flash_attn_func, (8, 4096))
    yield "variable lengths", with_gradients(flash_attn_varlen_func, (8192,), *lengths)
    yield "KV cache", kv_cache
    yield "dropout", with_gradients(flash_attn_func, (8, 4096), dropout_p=0.2)
    yield "dropout, variable lengths", with_gradients(flash_attn_varlen_func, (8192,), *lengths, dropout_p=0.2)
    yield "dropout in a CUDA graph", in_a_graph(with_gradients(flash_attn_func, (4, 2048), dropout_p=0.2))


def run_cases(file: str) -> None:
    results = {}
    torch.manual_seed(0)
    for name, case in cases():
        first, second = ([tensor.cpu() for tensor in case()] for _ in range(2))
        assert all(tensor.isfinite().all() for tensor in first), name
        assert torch.equal(first[0], second[0]) == ("dropout" not in name), f"{name}: the random state is not in use"
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(200):
            case()
        end.record()
        end.synchronize()
        results[name] = [*first, *second], start.elapsed_time(end) / 200
    torch.save(results, file)


def compare(wheels: list[str], scratch: Path) -> bool:
    runs: list[list[dict]] = [[], []]
    for number, wheel in enumerate(wheels):
        zipfile.ZipFile(wheel).extractall(scratch / str(number))
    for number in (0, 1) * ROUNDS:
        subprocess.run([sys.executable, __file__, "--run", scratch / str(number), scratch / "results"], check=True)
        runs[number].append(torch.load(scratch / "results"))
    all_equal = True
    print(torch.cuda.get_device_name())
    for name in runs[0][0]:
        pairs = zip(runs[0][0][name][0], runs[1][0][name][0], strict=True)
        is_equal = all(torch.equal(ours.view(torch.int16), theirs.view(torch.int16)) for ours, theirs in pairs)
        times = [[run[name][1] for run in own] for own in runs]
        speeds = " against ".join(
            f"{statistics.median(own):.3f} ms ({min(own):.3f} to {max(own):.3f})" for own in times
        )
        print(f"{'identical' if is_equal else 'DIFFERENT'}  {name}: {speeds}")
        all_equal &= is_equal
    return all_equal


if sys.argv[1] == "--run":
    sys.path.insert(0, sys.argv[2])
    run_cases(sys.argv[3])
else:
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if compare(sys.argv[1:], Path(folder)) else 1)

"""flash-attn against attention written out in plain PyTorch, forward and backward."""

import itertools

import torch
from flash_attn import flash_attn_func

torch.manual_seed(0)


def reference(q, k, v, causal):
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), float("-inf"))
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v)


for dtype, width, causal in itertools.product([torch.float16, torch.bfloat16], [64, 128], [False, True]):
    inputs = [torch.randn(2, 256, 4, width, device="cuda", dtype=dtype, requires_grad=True) for _ in range(3)]
    exact = [tensor.detach().float().requires_grad_() for tensor in inputs]
    got, expected = flash_attn_func(*inputs, causal=causal), reference(*exact, causal)
    gradient = torch.randn_like(got)
    got.backward(gradient)
    expected.backward(gradient.float())
    pairs = [(got, expected), *((ours.grad, theirs.grad) for ours, theirs in zip(inputs, exact))]
    error = max(float((ours.float() - theirs).norm() / theirs.norm()) for ours, theirs in pairs)
    print(f"{dtype}, head size {width}, causal {causal}: relative error {error:.1e}")
    assert all(ours.isfinite().all() for ours, _ in pairs), "flash-attn gave a NaN or an infinity"
    assert error < 0.01, f"flash-attn differs from PyTorch by {error:.1e}"

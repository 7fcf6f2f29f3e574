"""NATTEN's fused kernel against attention under a mask, forward and backward."""

import natten
import torch
import torch.nn.functional as functional

torch.manual_seed(0)
assert natten.HAS_LIBNATTEN, "this is the build in pure Python"

LENGTH, WINDOW = 256, 33
positions = torch.arange(LENGTH, device="cuda")
starts = (positions - WINDOW // 2).clamp(0, LENGTH - WINDOW)[:, None]
mask = (positions >= starts) & (positions < starts + WINDOW)

inputs = [torch.randn(2, LENGTH, 4, 64, device="cuda", dtype=torch.float16, requires_grad=True) for _ in range(3)]
got = natten.na1d(*inputs, kernel_size=WINDOW, backend="cutlass-fna")
by_head = [one.transpose(1, 2).float() for one in inputs]
expected = functional.scaled_dot_product_attention(*by_head, attn_mask=mask).transpose(1, 2).half()
gradient = torch.randn_like(got)
torch.testing.assert_close(
    [got, *torch.autograd.grad(got, inputs, gradient)],
    [expected, *torch.autograd.grad(expected, inputs, gradient)],
    rtol=1e-2,
    atol=1e-2,
)
print("na1d agrees")

"""causal-conv1d against torch's own conv1d, forward and backward."""

import torch
import torch.nn.functional as functional
from causal_conv1d import causal_conv1d_fn

torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False


def reference(x, weight, bias):
    padded = functional.pad(x, (weight.shape[1] - 1, 0))
    return functional.silu(functional.conv1d(padded, weight.unsqueeze(1), bias, groups=x.shape[1]))


for width in (2, 3, 4):
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in [(2, 64, 256), (64, width), (64,)]]
    got, expected = causal_conv1d_fn(*inputs, activation="silu"), reference(*inputs)
    gradient = torch.randn_like(got)
    torch.testing.assert_close(
        [got, *torch.autograd.grad(got, inputs, gradient)],
        [expected, *torch.autograd.grad(expected, inputs, gradient)],
        rtol=1e-3,
        atol=1e-3,
    )
    print(f"width {width}: agrees")

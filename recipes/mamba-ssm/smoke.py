"""mamba-ssm's selective scan against the recurrence written out in plain PyTorch, forward and backward."""

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

torch.manual_seed(0)
BATCH, CHANNELS, STATE, LENGTH = 2, 16, 8, 64


def reference(u, delta, a, b, c, d):
    state = torch.zeros(BATCH, CHANNELS, STATE, device="cuda")
    outputs = []
    for time in range(LENGTH):
        step = delta[:, :, time, None]
        state = torch.exp(step * a) * state + step * b[:, None, :, time] * u[:, :, time, None]
        outputs.append((state * c[:, None, :, time]).sum(-1))
    return torch.stack(outputs, -1) + d[:, None] * u


inputs = [
    torch.randn(BATCH, CHANNELS, LENGTH),
    torch.rand(BATCH, CHANNELS, LENGTH) / 2,
    -torch.rand(CHANNELS, STATE),
    torch.randn(BATCH, STATE, LENGTH),
    torch.randn(BATCH, STATE, LENGTH),
    torch.randn(CHANNELS),
]
inputs = [tensor.cuda().requires_grad_() for tensor in inputs]
got, expected = selective_scan_fn(*inputs), reference(*inputs)
gradient = torch.randn_like(got)
torch.testing.assert_close(
    [got, *torch.autograd.grad(got, inputs, gradient)],
    [expected, *torch.autograd.grad(expected, inputs, gradient)],
    rtol=2e-3,
    atol=2e-3,
)
print("the selective scan agrees")

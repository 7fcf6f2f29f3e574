"""gsplat's covariance kernel against its twin in plain PyTorch, forward and backward."""

import torch
from gsplat import csrc, quat_scale_to_covar_preci
from gsplat.cuda import _backend
from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci as reference

torch.manual_seed(0)
assert _backend._C is csrc, "it compiled an extension, and does not use the wheel's"

inputs = [
    torch.randn(1000, 4, device="cuda").requires_grad_(),
    (torch.rand(1000, 3, device="cuda") + 0.5).requires_grad_(),
]
got, expected = quat_scale_to_covar_preci(*inputs)[0], reference(*inputs)[0]
gradient = torch.randn_like(got)
torch.testing.assert_close(
    [got, *torch.autograd.grad(got, inputs, gradient)],
    [expected, *torch.autograd.grad(expected, inputs, gradient)],
    rtol=1e-3,
    atol=1e-3,
)
print("the covariances agree")

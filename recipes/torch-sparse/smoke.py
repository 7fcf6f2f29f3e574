"""torch-sparse's product against a dense one, forward and backward."""

import torch
from torch_sparse import SparseTensor

torch.manual_seed(0)
assert torch.ops.torch_sparse.cuda_version() > 0, "this is the build for the CPU alone"

dense = torch.randn(256, 512, device="cuda", dtype=torch.float64) * (torch.rand(256, 512, device="cuda") < 0.1)
other = torch.randn(512, 32, device="cuda", dtype=torch.float64, requires_grad=True)
got, expected = SparseTensor.from_dense(dense).matmul(other), dense @ other
gradient = torch.randn_like(got)
torch.testing.assert_close(
    [got, *torch.autograd.grad(got, other, gradient)], [expected, *torch.autograd.grad(expected, other, gradient)]
)
print("matmul agrees")

"""torch-scatter's own kernels against torch's reductions. scatter_sum has none, so it is left out."""

import torch
from torch_scatter import scatter_max, segment_csr

torch.manual_seed(0)
assert torch.ops.torch_scatter.cuda_version() > 0, "this is the build for the CPU alone"

values = torch.randn(4096, 8, device="cuda", requires_grad=True)
groups = torch.arange(4096, device="cuda") % 64
got, expected = scatter_max(values, groups, dim=0)[0], values.view(64, 64, 8).amax(0)
torch.testing.assert_close(
    [got, *torch.autograd.grad(got.sum(), values)], [expected, *torch.autograd.grad(expected.sum(), values)]
)

bounds = torch.arange(0, 4097, 32, device="cuda")
torch.testing.assert_close(segment_csr(values, bounds, reduce="mean"), values.view(128, 32, 8).mean(1))
print("scatter_max and segment_csr agree")

"""xformers' kernel for 2:4 sparsity against topk."""

import torch
import xformers.ops  # noqa: F401 (it loads the library)

torch.manual_seed(0)
# Each group of four holds four different sizes, so that there are no ties.
values = (torch.rand(128, 32, 4, device="cuda").argsort(-1) + 1).bfloat16()
largest = torch.zeros_like(values).scatter_(-1, values.topk(2).indices, 1)
got = torch.ops.xformers.sparseNM_dense(values.view(128, 128), "largest", 2, 4)
torch.testing.assert_close(got, (values * largest).view(128, 128))
print("sparseNM_dense agrees")

"""torch-cluster's nearest neighbours against those of cdist."""

import torch
from torch_cluster import knn

torch.manual_seed(0)
assert torch.ops.torch_cluster.cuda_version() > 0, "this is the build for the CPU alone"

points, queries = (torch.randn(count, 3, device="cuda", dtype=torch.float64) for count in (1000, 50))
got = knn(points, queries, k=8)[1].view(50, 8)
expected = torch.cdist(queries, points).topk(8, largest=False).indices
torch.testing.assert_close(got.sort().values, expected.sort().values)
print("knn agrees")

"""The kernels that route tokens to experts, against torch's own."""

import torch
from megablocks import ops

torch.manual_seed(0)
experts = torch.randint(64, (10_000,), device="cuda", dtype=torch.int32)

counts = ops.histogram(experts, 64)
torch.testing.assert_close(counts, torch.bincount(experts, minlength=64).int())
torch.testing.assert_close(ops.inclusive_cumsum(counts, 0), counts.cumsum(0).int())
torch.testing.assert_close(list(ops.sort(experts)), [part.int() for part in experts.sort(stable=True)])
print("histogram, inclusive_cumsum and sort agree")

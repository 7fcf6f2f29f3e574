"""The grouped product against a loop of products, and the permutation kernel against indexing."""

import torch
from grouped_gemm import ops

torch.manual_seed(0)
sizes = torch.tensor([64, 32, 128, 32])
tokens = torch.randn(256, 128, device="cuda", dtype=torch.bfloat16)
weights = torch.randn(4, 128, 64, device="cuda", dtype=torch.bfloat16) / 12

expected = torch.cat([part @ weight for part, weight in zip(tokens.split(sizes.tolist()), weights)])
torch.testing.assert_close(ops.gmm(tokens, weights, sizes), expected, rtol=2e-2, atol=2e-2)

experts = torch.randint(4, (256, 1), device="cuda", dtype=torch.int32)
torch.testing.assert_close(ops.permute(tokens, experts)[0], tokens[experts.flatten().argsort(stable=True)])
print("gmm and permute agree")

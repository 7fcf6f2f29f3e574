import tiny_kernels
import torch

x = torch.randn(1000, device="cuda")
torch.testing.assert_close(tiny_kernels.scale(x, 3.0), x * 3)

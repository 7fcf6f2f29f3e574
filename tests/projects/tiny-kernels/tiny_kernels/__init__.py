import torch

from tiny_kernels._C import waited

scale = torch.ops.tiny_kernels.scale
__all__ = ["scale", "waited"]

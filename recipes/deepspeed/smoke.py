"""DeepSpeed's compiled optimizers against torch's own."""

import torch
from deepspeed.git_version_info import accelerator_name, installed_ops
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from deepspeed.ops.op_builder import OpBuilder


def refuse_to_compile(builder, verbose=True):
    raise AssertionError(f"{builder.name} is not taken from the wheel")


assert accelerator_name == "cuda", accelerator_name
assert installed_ops["fused_adam"], installed_ops
assert installed_ops["cpu_adam"], installed_ops
for kind in (OpBuilder, *OpBuilder.__subclasses__()):
    kind.jit_load = refuse_to_compile


def trained(optimizer_class, device):
    torch.manual_seed(0)
    weights = torch.nn.Parameter(torch.randn(10_001, device=device))  # some are left over after the last vector
    optimizer = optimizer_class([weights], lr=0.01, weight_decay=0.1)
    for _ in range(5):
        weights.grad = torch.randn_like(weights)
        optimizer.step()
    return weights.detach()


for optimizer_class, device in ((FusedAdam, "cuda"), (DeepSpeedCPUAdam, "cpu")):
    torch.testing.assert_close(trained(optimizer_class, device), trained(torch.optim.AdamW, device), rtol=0, atol=1e-5)
    print(f"{optimizer_class.__name__} agrees")

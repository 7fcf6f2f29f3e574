"""TransformerEngine's layers against plain PyTorch, forward and backward."""

import torch
import torch.nn.functional as functional
import transformer_engine.pytorch as te

torch.manual_seed(0)


def error(got, expected):
    return float((got.float() - expected.float()).norm() / expected.float().norm())


def reference(x, layer):
    normal = functional.layer_norm(x, x.shape[-1:], layer.layer_norm_weight.float(), layer.layer_norm_bias.float())
    return functional.linear(normal, layer.weight.float(), layer.bias.float())


layer = te.LayerNormLinear(256, 512, params_dtype=torch.float16)
x = torch.randn(128, 256, device="cuda", dtype=torch.float16, requires_grad=True)
exact_x = x.detach().float().requires_grad_()
gradient = torch.randn(128, 512, device="cuda")

got, expected = layer(x), reference(exact_x, layer)
got.backward(gradient.half())
expected.backward(gradient)
errors = {"forward": (error(got, expected), 0.005), "backward": (error(x.grad, exact_x.grad), 0.005)}

if torch.cuda.get_device_capability() >= (9, 0):
    with te.fp8_autocast(enabled=True):
        errors["FP8"] = (error(layer(x), expected), 0.08)

for name, (found, allowed) in errors.items():
    print(f"{name}: relative error {found:.1e}")
    assert found < allowed, f"{name} differs from PyTorch by {found:.1e}"

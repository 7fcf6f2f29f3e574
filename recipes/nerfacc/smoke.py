"""nerfacc's scan kernel against cumsum, forward and backward."""

import torch
from nerfacc import csrc, inclusive_sum
from nerfacc.cuda import _backend

torch.manual_seed(0)
assert _backend._C is csrc, "it compiled an extension, and does not use the wheel's"

values = torch.randn(100, 40, device="cuda", requires_grad=True)
starts = torch.arange(0, 4000, 40, device="cuda")
# Without `packed_info`, it calls cumsum itself.
got = inclusive_sum(values.flatten(), packed_info=torch.stack([starts, torch.full_like(starts, 40)], 1)).view(100, 40)
expected, gradient = values.cumsum(1), torch.randn_like(values)
torch.testing.assert_close(
    [got, *torch.autograd.grad(got, values, gradient)],
    [expected, *torch.autograd.grad(expected, values, gradient)],
    rtol=1e-4,
    atol=1e-4,
)
print("inclusive_sum agrees")

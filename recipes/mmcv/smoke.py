"""mmcv's CUDA ops against plain PyTorch."""

import torch
import torch.nn.functional as functional
from mmcv.ops import nms, roi_align

torch.manual_seed(0)


def plain_nms(boxes, scores, threshold):
    sides = torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - torch.maximum(boxes[:, None, :2], boxes[:, :2])
    shared, areas = sides.clamp(min=0).prod(-1), (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    overlaps = shared / (areas[:, None] + areas - shared)
    kept = []
    for box in scores.argsort(descending=True).tolist():
        if not (overlaps[box, kept] > threshold).any():
            kept.append(box)
    return torch.tensor(kept, device=boxes.device)


corners = torch.rand(200, 2, device="cuda") * 100
boxes, scores = torch.cat([corners, corners + 20], 1), torch.rand(200, device="cuda")
torch.testing.assert_close(nms(boxes, scores, 0.3)[1], plain_nms(boxes, scores, 0.3))

# Over the whole image, with one sample at each pixel's centre, it is average pooling.
image, whole = torch.randn(1, 4, 16, 16, device="cuda"), torch.tensor([[0.0, 0, 0, 16, 16]], device="cuda")
torch.testing.assert_close(roi_align(image, whole, (8, 8), 1.0, 2, "avg", True), functional.avg_pool2d(image, 2))
print("nms and roi_align agree")

env:
  # Its CUDA libraries hold the CPU code too. Without this, each is also built a second time for the CPU alone.
  FORCE_ONLY_CUDA: 1
needs: []
imports: [torch_sparse]
# It imports torch-scatter without declaring it.
requires: [torch-scatter]
cpu_hours: 0.35

verified:
  - {version: 0.6.18, built_for: "torch 2.11, CUDA 13.0, Python 3.12", result: "Built, published, installed, and run on a GPU"}

env:
  # Its CUDA libraries hold the CPU code too. Without this, each is also built a second time for the CPU alone.
  FORCE_ONLY_CUDA: 1
needs: []
imports: [torch_cluster]
cpu_hours: 0.3

verified:
  - {version: 1.6.3, built_for: "torch 2.11, CUDA 13.0, Python 3.12", result: "Built, published, installed, and run on a GPU"}

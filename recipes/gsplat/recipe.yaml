needs: []
memory: 4GB
cpu_hours: 0.3
# It imports these without declaring them.
requires: [packaging, setuptools]
# If its extension does not import, it compiles another.
imports: [gsplat, gsplat.csrc]

verified:
  - {version: 1.5.3, built_for: "torch 2.11, CUDA 13.0, Python 3.12", result: "Built, published, installed, and run on a GPU"}

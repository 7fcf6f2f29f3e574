needs: []
cpu_hours: 0.1
# It imports this through torch's build helpers, without declaring it.
requires: [setuptools]
# If its extension does not import, it compiles another.
imports: [nerfacc, nerfacc.csrc]

verified:
  - {version: 0.5.3, built_for: "torch 2.11, CUDA 13.0, Python 3.12", result: "Built, published, installed, and run on a GPU"}

env:
  CAUSAL_CONV1D_FORCE_BUILD: "TRUE"
needs: []
memory: 3.5GB
cpu_hours: 0.25
imports: [causal_conv1d]

rules:
  - when: {python: "<3.9"}
    skip: causal-conv1d needs Python 3.9 or later

verified:
  - {version: 1.7.0, built_for: "torch 2.11, CUDA 13.0, Python 3.12", result: "Built, published, installed, and run on a GPU"}

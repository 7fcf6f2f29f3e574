env:
  MAMBA_FORCE_BUILD: "TRUE"
  # Without it, releases after 2.3.2.post1 build no extension.
  MAMBA_KEEP_CUDA_BUILD: "TRUE"
needs: []
memory: 3.5GB
cpu_hours: 0.4
imports: [mamba_ssm]

rules:
  - when: {python: "<3.9"}
    skip: mamba-ssm needs Python 3.9 or later
  - when: {version: ">=2.3.2", torch: "<2.9"}
    skip: mamba-ssm 2.3.2 and later require triton 3.5, and torch before 2.9 pins an older one

verified:
  - {version: 2.3.2.post1, built_for: "torch 2.11, CUDA 13.0, Python 3.12", result: "Built, published, installed, and run on a GPU"}

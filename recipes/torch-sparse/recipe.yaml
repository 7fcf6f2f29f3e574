env:
  # Its CUDA libraries hold the CPU code too. Without this, each is also built a second time for the CPU alone.
  FORCE_ONLY_CUDA: 1
needs: []
imports: [torch_sparse]
# It imports torch-scatter without declaring it.
requires: [torch-scatter]
cpu_hours: 0.23
authors_wheels: {links: "https://data.pyg.org/whl/torch-{torch_version}.0+{cuda}.html"}

rules:
  - when: {version: 0.6.18, torch: ">=2.16"}
    patches: [without-torchscript.patch]

# Its pins are those of the day of its release: one torch, and a NumPy that has no wheel for Python 3.13.
overrides: {torch: drop, numpy: ">=1.21.5", packaging: ">=21.3"}
pure_sdists: [stanford-stk]
needs: []
memory: 3.5GB
cpu_hours: 0.015
imports: [megablocks, megablocks_ops]

rules:
  - when: {version: 0.10.0}
    patches: [any-cuda-torch.patch, cub-of-cuda-13.patch]
  - when: {version: 0.10.0, torch: ">=2.16"}
    patches: [without-torchscript.patch]

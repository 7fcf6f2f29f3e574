env:
  # Its CUDA libraries hold the CPU code too. Without this, each is also built a second time for the CPU alone.
  FORCE_ONLY_CUDA: 1
needs: []
imports: [torch_cluster]
cpu_hours: 0.25
authors_wheels: {links: "https://data.pyg.org/whl/torch-{torch_version}.0+{cuda}.html"}

env:
  # It also decides whether Hopper's and Blackwell's kernels are generated. Without it, the wheel is pure Python.
  NATTEN_CUDA_ARCH: "{gpus}"
  NATTEN_N_WORKERS: "{cores}"
needs: []
memory: 6GB
cpu_hours: 4
# It generates about a hundred files, which differ only in the templates' arguments. A probe takes the first of each kind.
probe_exclude: ["csrc/autogen/src/cuda/*/source_[1-9]*.cu"]
authors_wheels: {links: "https://whl.natten.org/"}
# It imports well without its library.
imports: [natten, natten.libnatten]

rules:
  - when: {torch: "<2.5"}
    skip: natten needs torch 2.5 or later

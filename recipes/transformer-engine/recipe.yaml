# NVIDIA publishes the Python code and the CUDA core as wheels. Only the torch binding is an sdist.
distribution: transformer-engine-torch
install: transformer-engine[pytorch]
# Import asserts that the three packages' versions are equal strings.
label: false
env:
  NVTE_PYTORCH_FORCE_BUILD: "TRUE"
  NVTE_NO_LOCAL_VERSION: 1
# Nearly all of each file's cost is torch's and pybind11's headers.
unity: true
needs: []
memory: 3.5GB
cpu_hours: 0.015
wheel_size: 0.6MB
imports: [transformer_engine.pytorch]

rules:
  - when: {version: ">=2.4"}
    kernels: false

  - when: {version: ">=2.9", cuda: "<13"}
    computed_requires: ["transformer-engine-cu12=={version}"]
  - when: {version: ">=2.9", cuda: ">=13"}
    computed_requires: ["transformer-engine-cu13=={version}"]

  # What it takes to import with no CUDA on the machine.
  - when: {version: "<2.4"}
    cpu_hours: 0.11
    # It looks for NVRTC only under CUDA_HOME.
    before_import: {env: {CUDA_HOME: "{site}/nvidia"}}
  - when: {version: "<2.6"}
    # It imports NumPy without declaring it. Later releases get it through ONNX.
    requires: [numpy]
  - when: {version: ">=2.11", cuda: "<13"}
    # Unless NVRTC is found this way, it looks for the runtime in a folder that CUDA 12's wheels do not have.
    before_import: {env: {NVRTC_HOME: "{site}/nvidia"}}
  - when: {torch: ">=2.15", cuda: ">=13"}
    # It loads cuRAND, which torch no longer brings.
    requires: [nvidia-curand]

  - when: {version: ">=2.8,<2.10"}
    patches: [stop-after-forced-build.patch]

  # Which versions fit which torch. NVIDIA's core must find what it needs in the libraries that torch pins.
  - when: {version: "<1.13"}
    skip: the recipe starts at 1.13, the first release that has been built with it
  - when: {version: "<2.0", torch: "<2.6", python: ">=3.13"}
    skip: 1.13 calls torch.compile as it is imported, which torch supports on Python 3.13 only from 2.6
  - when: {version: ">=2.9", python: "<3.10"}
    skip: TransformerEngine 2.9 and later need Python 3.10
  - when: {version: 2.6.0}
    skip: NVIDIA's cu12 core of 2.6.0 is linked to CUDA 13; use 2.6.0.post1
  - when: {version: "<2.9", cuda: ">=13"}
    skip: NVIDIA publishes a CUDA 13 core only from TransformerEngine 2.9
  - when: {version: ">=2.17", torch: "<2.12"}
    skip: the core of 2.17 and later needs ncclCommQueryProperties, which the NCCL of torch before 2.12 lacks
  - when: {version: ">=2.13", cuda: "<13.2,>=13"}
    skip: the CUDA 13 core of 2.13 and later needs cublasLtGroupedMatrixLayoutInit_internal, which cuBLAS 13.1 lacks
  - when: {version: ">=2.10", torch: "<2.6"}
    skip: 2.10 and later import torch.distributed.fsdp._fully_shard, which torch has only from 2.6
  - when: {version: "<2.20", torch: ">=2.16"}
    skip: NVIDIA's Python code before 2.20 uses torch.jit.script, which torch 2.16 has removed
  - when: {version: 2.21.0, torch: ">=2.16"}
    skip: 2.21.0 includes c10d/ProcessGroupNCCL.hpp, which torch 2.16 has removed

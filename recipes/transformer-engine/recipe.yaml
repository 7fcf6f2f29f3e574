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
memory: 3.5GB
imports: [transformer_engine.pytorch]

rules:
  - when: {version: ">=2.4"}
    kernels: false

  # What it takes to import with no CUDA on the machine.
  - when: {version: "<2.4"}
    # It looks for NVRTC only under CUDA_HOME.
    before_import: {env: {CUDA_HOME: "{site}/nvidia"}}
  - when: {version: ">=2.11,<2.15", cuda: "<13"}
    # Unless NVRTC is found this way, it looks for the runtime in a folder that CUDA 12's wheels do not have.
    before_import: {env: {NVRTC_HOME: "{site}/nvidia"}}
  - when: {torch: ">=2.15", cuda: ">=13"}
    # It loads cuRAND, which torch no longer brings.
    requires: [nvidia-curand]

  - when: {version: ">=2.8,<2.10"}
    patches: [stop-after-forced-build.patch]

env:
  CAUSAL_CONV1D_FORCE_BUILD: "TRUE"
needs: []
memory: 3.5GB
cpu_hours: 0.08
wheel_size: 9MB
authors_wheels:
  file: "https://github.com/Dao-AILab/causal-conv1d/releases/download/v{version}/causal_conv1d-{version}+cu{cuda_major}{torch}cxx11abi{cxx11_abi}-{python}-linux_{arch}.whl"
prebuilt_any_cuda_minor: true
imports: [causal_conv1d]
optional_patches: [torch-free-kernels.patch]
torch_free_kernels: true
oldest_toolkit: true

# Checked with `wheelyard check-ptx`; docs/verified.md says on which files. 9.0 gets other code from 8.0's PTX.
shared_ptx:
  - {targets: [10.0, 12.0], versions: 1.7.0, toolkits: [12.8, 13.0]}
checked_on:
  - bb984dc21f5f353c5b3d4fee9744223e # 1.7.0

rules:
  - when: {version: ">=1.5", python: "<3.9"}
    skip: causal-conv1d 1.5 and later need Python 3.9
  # Unsloth's tests gave equal results with these wheels. Those for 2.9 break on 2.10, and those for 2.10 on 2.13.
  - when: {torch: [2.11, 2.12]}
    prebuilt_torch: 2.10
  - when: {version: 1.6.1}
    authors_wheels:
      file: "https://github.com/Dao-AILab/causal-conv1d/releases/download/v1.6.1.post4/causal_conv1d-{version}+cu{cuda_major}{torch}cxx11abi{cxx11_abi}-{python}-linux_{arch}.whl"

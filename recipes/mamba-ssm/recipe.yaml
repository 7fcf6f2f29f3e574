env:
  MAMBA_FORCE_BUILD: "TRUE"
  # Without it, releases after 2.3.2.post1 build no extension.
  MAMBA_KEEP_CUDA_BUILD: "TRUE"
needs: []
memory: 3.5GB
cpu_hours: 0.23
wheel_size: 15MB
authors_wheels:
  file: "https://github.com/state-spaces/mamba/releases/download/v{version}/mamba_ssm-{version}+cu{cuda_major}{torch}cxx11abi{cxx11_abi}-{python}-linux_{arch}.whl"
prebuilt_any_cuda_minor: true
imports: [mamba_ssm, mamba_ssm.ops.selective_scan_interface, mamba_ssm.modules.mamba2, mamba_ssm.utils.generation]
optional_patches: [torch-free-kernels.patch]
torch_free_kernels: true
oldest_toolkit: true

# Checked with `wheelyard check-ptx`; docs/verified.md says on which files. 9.0 gets other code from 8.0's PTX.
shared_ptx:
  - {targets: [10.0, 12.0], versions: 2.3.2.post1, toolkits: [12.8, 13.0]}
checked_on:
  - febdaaf8b1fd73231e82324a4867dd48 # 2.3.2.post1

rules:
  - when: {version: ">=2.2.3", python: "<3.9"}
    skip: mamba-ssm 2.2.3 and later need Python 3.9
  - when: {torch: "<2.6"}
    # From 5, it turns off all that needs torch beside so old a one.
    overrides: {transformers: "<5"}
  - when: {version: "<2.3"}
    # These import GreedySearchDecoderOnlyOutput, which 5 has removed.
    overrides: {transformers: "<5"}
  - when: {version: "<2.0"}
    imports: [mamba_ssm, mamba_ssm.ops.selective_scan_interface, mamba_ssm.utils.generation]
  - when: {version: ">=2.3.2", torch: "<2.9"}
    skip: mamba-ssm 2.3.2 and later require triton 3.5, and torch before 2.9 pins an older one
  # Unsloth's tests gave equal results with these wheels. Those for 2.9 break on 2.10, and those for 2.10 on 2.13.
  - when: {torch: [2.11, 2.12]}
    prebuilt_torch: 2.10

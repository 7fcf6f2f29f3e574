# TransformerEngine up to 2.14 ignores a flash-attn above its ceiling, and counts 2.8.3+label as above 2.8.3.
label: false
env:
  FLASH_ATTENTION_FORCE_BUILD: "TRUE"
build_requires: [psutil]
supported_gpus: ">=8.0"
needs: []
memory: 6.5GB
cpu_hours: 3.4
wheel_size: 60MB
authors_wheels:
  file: "https://github.com/Dao-AILab/flash-attention/releases/download/v{version}/flash_attn-{version}+cu{cuda_major}{torch}cxx11abi{cxx11_abi}-{python}-linux_{arch}.whl"
imports: [flash_attn, flash_attn.bert_padding, flash_attn.layers.rotary, flash_attn.modules.mha, flash_attn.ops.activations]
oldest_toolkit: true

# Checked with `wheelyard check-ptx`; docs/verified.md says on which files.
shared_ptx:
  - {targets: [8.0, 9.0], versions: 2.6.3, toolkits: 12.1}
  - {targets: [8.0, 9.0], versions: 2.7.4.post1, toolkits: [12.1, 12.8]}
  - {targets: [10.0, 12.0], versions: 2.7.4.post1, toolkits: 12.8}
  - {targets: [8.0, 9.0], versions: [2.8.3, 2.8.3.post2], toolkits: [12.1, 12.8, 13.0]}
  - {targets: [10.0, 12.0], versions: [2.8.3, 2.8.3.post2], toolkits: [12.8, 13.0]}

# The sdists, once patched, for which `shared_ptx` and `torch_free_kernels` were checked.
checked_on:
  - a9d831c029bfaaccf542af40b363c640 # 2.6.3
  - 12510c859200d372a2240b4216fb05f7 # 2.7.4.post1
  - 66f8e9ba545ac86453da7ba0b0fa2a1f # 2.8.3
  - 8f1ba99156034f9d6d2c6730d56987a6 # 2.8.3.post1
  - 3d15fcf3ec2d19dd5f79a2cd19cf0e1c # 2.8.3.post2

rules:
  - when: {version: ">=2.7.1", python: "<3.9"}
    skip: flash-attn 2.7.1 and later need Python 3.9
  - when: {version: 2.6.3}
    patches: [torch-free-headers.patch, torch-free-kernels-2.6.patch]
    torch_free_kernels: true
  - when: {version: ">=2.7"}
    optional_patches: [torch-free-headers.patch, torch-free-kernels-2.7.patch, smaller-binding.patch, without-torchscript.patch]
    torch_free_kernels: true
  # Unsloth's tests gave equal results with these wheels. Those for 2.9 break on 2.10, and those for 2.10 on 2.13.
  - when: {torch: [2.11, 2.12]}
    prebuilt_torch: 2.10
  - when: {version: 2.6.3}
    authors_wheels:
      file: "https://github.com/Dao-AILab/flash-attention/releases/download/v{version}/flash_attn-{version}+cu123{torch}cxx11abi{cxx11_abi}-{python}-linux_{arch}.whl"

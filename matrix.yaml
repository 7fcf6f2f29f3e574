# yaml-language-server: $schema=matrix.schema.json
# The wheels that this repository publishes. docs/reference/keys.md explains the keys.
# The workflows take their bucket from the variable WHEELYARD_STORE.
store: wheelhouse

# From 2.4, since most people whose installs fail are on an older torch. New releases are found on the indexes.
torch: ">=2.4"
python: ">=3.10"
arch: [x86_64, aarch64]

packages:
  transformer-engine:
    # 1.13.0 is the last of version 1, and 2.12.0 the last that imports with CUDA 13.0.
    versions: [1.13.0, 2.12.0, latest]
  flash-attn:
    # Each TransformerEngine ignores a flash-attn above its ceiling: 1.13 takes up to 2.6.3, and 2.10 to 2.18 up to
    # 2.8.3, which is also what most projects pin.
    versions: [2.6.3, 2.7.4.post1, 2.8.3, latest]
  causal-conv1d:
    versions: latest
  mamba-ssm:
    versions: latest
  tensorrt-llm:
    versions: latest

exclude:
  - {package: transformer-engine, version: 1.13.0, torch: ">=2.7", reason: 1.13 is for the torch of its own time}
  - {package: flash-attn, version: 2.6.3, torch: ">=2.7", reason: only TransformerEngine 1.13 needs it}
  - {package: flash-attn, version: 2.7.4.post1, torch: ">=2.9", reason: projects that pin it are on older torches}

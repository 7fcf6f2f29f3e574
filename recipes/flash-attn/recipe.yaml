# TransformerEngine up to 2.14 ignores a flash-attn above its ceiling, and counts 2.8.3+label as above 2.8.3.
label: false
env:
  FLASH_ATTENTION_FORCE_BUILD: "TRUE"
build_requires: [psutil]
supported_gpus: ">=8.0"
needs: []
memory: 6.5GB
cpu_hours: 10
imports: [flash_attn]

rules:
  - when: {python: "<3.9"}
    skip: flash-attn needs Python 3.9 or later

needs: []
memory: 4GB
cpu_hours: 0.045
authors_wheels: {index: "https://download.pytorch.org/whl/{cuda}/"}
imports: [xformers, xformers.ops]

rules:
  - when: {version: "<0.0.35"}
    skip: each xformers before 0.0.35 is made for one torch, and PyPI or PyTorch's index has its wheel for that
  - when: {version: ">=0.0.36"}
    skip: from 0.0.36 xformers has nothing to compile, and PyPI has its wheel
  - when: {version: 0.0.35}
    stable_abi: true
  - when: {version: 0.0.35, torch: "<2.10"}
    skip: xformers 0.0.35 needs torch 2.10 or later

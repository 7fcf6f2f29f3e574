# The sdist on PyPI is a stub that downloads NVIDIA's wheel. We list that wheel, in the channels whose torch it fits.
source:
  wheels: https://pypi.nvidia.com
# TensorRT's own libraries are there too.
indexes: [https://pypi.nvidia.com]
pure_sdists: [tensorrt, antlr4-python3-runtime]
# PyPI's torchvision is built for the CUDA of PyPI's torch, and refuses to import beside any other.
torch_packages: [torchvision]
system_packages: [libopenmpi-dev]
needs_libpython: true
imports: [tensorrt_llm]
before_import: {torch: false}

rules:
  - when: {version: ">=1.0"}
    needs_cuda_toolkit: true
  - when: {cuda: "<13"}
    pure_sdists: [tensorrt-cu12]
  - when: {cuda: ">=13"}
    pure_sdists: [tensorrt-cu13]
  - when: {version: "<1.2"}
    # These releases pin a FlashInfer that compiles its kernels when they are first used, not when it is installed.
    pure_sdists: [flashinfer-python, etcd3]

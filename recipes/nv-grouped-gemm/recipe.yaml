env:
  GROUPED_GEMM_FORCE_BUILD: "TRUE"
# Its kernels use bfloat16.
supported_gpus: ">=8.0"
needs: []
memory: 4GB
cpu_hours: 0.1
imports: [grouped_gemm, grouped_gemm_backend]

verified:
  - {version: 1.1.4.post8, built_for: "torch 2.11, CUDA 13.0, Python 3.12", result: "Built, published, installed, and run on a GPU"}

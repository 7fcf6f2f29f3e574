env:
  GROUPED_GEMM_FORCE_BUILD: "TRUE"
# Its kernels use bfloat16.
supported_gpus: ">=8.0"
needs: []
memory: 4GB
cpu_hours: 0.07
authors_wheels:
  file: "https://github.com/fanshiqing/grouped_gemm/releases/download/v{version}/nv_grouped_gemm-{version}+cu{cuda_major}{torch}cxx11abi{cxx11_abi}-{python}-linux_{arch}.whl"
imports: [grouped_gemm, grouped_gemm_backend]

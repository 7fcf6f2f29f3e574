torch: none
conda_requires: [cuda-profiler-api]
# It compiles kernels only when it runs, with the user's own nvcc.
kernels: false
# It declares NumPy only for the build.
requires: [numpy]
needs: []
cpu_hours: 0.025
imports: [pycuda.driver, pycuda.gpuarray]

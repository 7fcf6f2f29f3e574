torch: none
env:
  # NCCL is only for a model that is split by tensors over several GPUs.
  CMAKE_ARGS: -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF -DGGML_NATIVE=OFF
cpu_level: x86-64-v3
needs: []
memory: 3GB
cpu_hours: 1
imports: [llama_cpp]

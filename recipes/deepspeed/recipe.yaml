# By default it compiles each op when that is first used. These are the optimizers; the others still do.
env:
  DS_ACCELERATOR: cuda
  DS_BUILD_CPU_ADAGRAD: 1
  DS_BUILD_CPU_ADAM: 1
  DS_BUILD_CPU_LION: 1
  DS_BUILD_FUSED_ADAM: 1
  DS_BUILD_FUSED_LAMB: 1
  DS_BUILD_FUSED_LION: 1
# With no GPU in sight, it builds ops that a machine with a GPU ignores.
assume_gpu: true
cpu_level: x86-64-v3
needs: []
memory: 3.5GB
cpu_hours: 0.085
# It skips an op that it finds incompatible, so each is named.
imports:
  - deepspeed
  - deepspeed.ops.adagrad.cpu_adagrad_op
  - deepspeed.ops.adam.cpu_adam_op
  - deepspeed.ops.adam.fused_adam_op
  - deepspeed.ops.lamb.fused_lamb_op
  - deepspeed.ops.lion.cpu_lion_op
  - deepspeed.ops.lion.fused_lion_op

rules:
  - when: {arch: x86_64}
    # It chooses among these by the CPU that builds it.
    cxx_flags: [-U__AVX512__, -U__SCALAR__, -D__AVX256__]
  - when: {version: "<0.19.8", torch: ">=2.15"}
    # Its CPU ops link cuRAND, which torch no longer brings.
    requires: [nvidia-curand]

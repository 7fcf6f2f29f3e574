#include <cstdint>

namespace {
__global__ void scale_kernel(float* values, int64_t count, float factor) {
  const int64_t index = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (index < count) values[index] *= factor;
}
}  // namespace

void scale_on_gpu(float* values, int64_t count, float factor) {
  scale_kernel<<<(count + 255) / 256, 256>>>(values, count, factor);
}

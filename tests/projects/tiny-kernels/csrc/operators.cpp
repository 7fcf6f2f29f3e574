#include <ATen/core/Tensor.h>
#include <torch/library.h>

void scale_on_gpu(float* values, int64_t count, float factor);

static at::Tensor scale(const at::Tensor& input, double factor) {
  if (!input.is_cuda()) return input.mul(factor);
  at::Tensor output = input.clone(at::MemoryFormat::Contiguous);
  scale_on_gpu(output.data_ptr<float>(), output.numel(), factor);
  return output;
}

TORCH_LIBRARY(tiny_kernels, library) { library.def("scale", scale); }

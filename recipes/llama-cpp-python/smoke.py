"""A matrix product by llama.cpp's CUDA backend and by its CPU backend, against NumPy. It needs no model."""

import ctypes
import platform
from ctypes import c_int64, c_size_t, c_void_p

import llama_cpp
import numpy as np

assert llama_cpp.llama_supports_gpu_offload(), "this is the build for the CPU alone"
features = llama_cpp.llama_print_system_info().decode()
print(features)
assert "CUDA" in features
assert "AVX2 = 1" in features or platform.machine() != "x86_64"

FLOAT32 = 0


class Settings(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", ctypes.c_bool))


def ggml(name, *arguments, returns=c_void_p):
    function = llama_cpp.llama_cpp._lib[f"ggml_{name}"]
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def transfer(direction, tensor, array):
    ggml(f"backend_tensor_{direction}", tensor, c_void_p(array.ctypes.data), c_size_t(0), c_size_t(array.nbytes))


def product(device, left, right):
    backend = ggml("backend_init_by_name", device.encode(), None)
    assert backend, f"there is no device {device}"
    context = ggml("init", Settings(1 << 20, None, True))
    tensors = [ggml("new_tensor_2d", context, FLOAT32, *map(c_int64, one.shape[::-1])) for one in (left, right)]
    result, graph = ggml("mul_mat", context, *tensors), ggml("new_graph", context)
    ggml("build_forward_expand", graph, result)
    ggml("backend_alloc_ctx_tensors", context, backend)
    for tensor, array in zip(tensors, (left, right)):
        transfer("set", tensor, array)
    assert ggml("backend_graph_compute", backend, graph, returns=ctypes.c_int) == 0
    got = np.empty((len(right), len(left)), np.float32)
    transfer("get", result, got)
    return got


# With so few rows, it uses a kernel of its own and not cuBLAS.
left, right = (np.random.default_rng(rows).standard_normal((rows, 256), dtype=np.float32) for rows in (64, 2))
for device in ("CUDA0", "CPU"):
    np.testing.assert_allclose(product(device, left, right), right @ left.T, rtol=1e-2, atol=5e-2)
    print(f"{device} agrees")

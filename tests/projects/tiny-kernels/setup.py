from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

# As upstream packages do, this hard-codes what the launcher must override.
flags = {
    "cxx": ["-g", "-march=native"],
    "nvcc": ["-gencode", "arch=compute_75,code=sm_75", "-lineinfo", "--threads", "4"],
}
sources = ["csrc/module.cpp", "csrc/operators.cpp", "csrc/scale.cu"]
setup(
    name="tiny-kernels",
    version="0.0.1",
    packages=["tiny_kernels"],
    install_requires=["torch>=2.4"],
    ext_modules=[CUDAExtension("tiny_kernels._C", sources, extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension},
)

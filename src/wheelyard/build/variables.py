"""The environment that a package's build gets. It runs a stranger's code, so nothing is inherited unless named here."""

import os

from wheelyard.build.setup_scripts import CUDA_SWITCHES
from wheelyard.build.workspace import Workspace
from wheelyard.model.gpus import parse_gpu
from wheelyard.model.recipes import SITE_PACKAGES
from wheelyard.system.network import build_network_variables
from wheelyard.wheels.relabel import SOURCE_DATE_EPOCH

# What each Python was configured with differs, and would keep objects from being shared.
_HOST_FLAGS = "-O2 -DNDEBUG -fno-strict-overflow"
# torch refuses a target that it does not know. The launcher sets the real ones.
_MINORS_KNOWN_TO_TORCH = {"6.1", "7.5", "8.6", "8.9"}
# A recipe adds to these, each with its separator, and replaces any other.
_LISTS = dict.fromkeys(["CFLAGS", "CXXFLAGS", "CMAKE_ARGS"], " ") | dict.fromkeys(
    ["PATH", "LIBRARY_PATH", "CMAKE_PREFIX_PATH"], os.pathsep
)


def build_variables(workspace: Workspace, cores: int) -> dict[str, str]:
    root, job = workspace.root, workspace.job
    programs = [root / "bin", root / "cuda/bin", workspace.venv.python.parent, workspace.toolchain.prefix / "bin"]
    targets = [parse_gpu(gpu) for gpu in job.gpus]
    capabilities = dict.fromkeys(
        target.capability if target.capability in _MINORS_KNOWN_TO_TORCH else f"{target.major}.0" for target in targets
    )
    cmake_targets = ";".join(capability.replace(".", "") for capability in capabilities)
    places = {
        "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "tmp"),
        "VIRTUAL_ENV": str(workspace.venv.root),
        "LIBRARY_PATH": f"{root / 'cuda/lib64'}{os.pathsep}{root / 'cuda/lib64/stubs'}",
        "CMAKE_PREFIX_PATH": f"{root / 'site/torch/share/cmake'}{os.pathsep}{root / 'toolchain'}",
        "GIT_CEILING_DIRECTORIES": str(root),
    }
    places |= dict.fromkeys(
        ["CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", "CUDNN_PATH", "NCCL_HOME"], str(root / "cuda")
    )
    # Bare names, as these are split at spaces.
    compilers = {"CC": "gcc", "CXX": "g++", "PYTORCH_NVCC": "nvcc", "CUDACXX": "nvcc", "CUDAHOSTCXX": "g++", "AR": "ar"}
    compilers |= {
        "LDSHARED": "gcc -shared",
        "LDCXXSHARED": "g++ -shared",
        "CFLAGS": _HOST_FLAGS,
        "CXXFLAGS": _HOST_FLAGS,
    }
    defaults = dict.fromkeys(CUDA_SWITCHES, "1") | {
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONHASHSEED": "0",
        "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH),
        "SETUPTOOLS_SCM_PRETEND_VERSION": job.version,
        "CUDA_VISIBLE_DEVICES": "",
        "TORCH_CUDA_ARCH_LIST": ";".join(capabilities),
        "CUDAARCHS": cmake_targets,
        # A build RPATH would leave the length of this folder's name in the library.
        "CMAKE_ARGS": f"-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_CUDA_ARCHITECTURES={cmake_targets}",
    }
    variables = build_network_variables() | places | compilers | defaults | workspace.source.script.forcing_variables
    for name, value in job.recipe.env.items():
        ours = variables[name] + _LISTS[name] if name in _LISTS else ""
        variables[name] = ours + value.replace(SITE_PACKAGES, str(root / "site"))
    # The launcher's gate decides how many of these really run.
    return variables | {"MAX_JOBS": str(cores), "CMAKE_BUILD_PARALLEL_LEVEL": str(cores)}

"""Lets a package that uses Triton be imported on a machine with no GPU.

Triton 3.2 and 3.3 ask for a GPU's driver as soon as `@triton.autotune` is applied, only to learn how to time kernels.
An import that fails for that is tried again after STAND_IN_DRIVER, which answers that and nothing else.
"""

NO_DRIVER = "0 active drivers"
STAND_IN_DRIVER = """\
import types, triton
triton.runtime.driver.set_active(types.SimpleNamespace(get_benchmarker=lambda: triton.testing.do_bench))
"""

"""A kernel that pycuda loads and launches, against NumPy. It is given as PTX, so that no nvcc is needed."""

import numpy as np
from pycuda import driver

SQUARE = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry square(.param .u64 values) {
    .reg .u32 thread;
    .reg .u64 place;
    .reg .f32 value;
    ld.param.u64 place, [values];
    mov.u32 thread, %tid.x;
    mad.wide.u32 place, thread, 4, place;
    ld.f32 value, [place];
    mul.f32 value, value, value;
    st.f32 [place], value;
    ret;
}
"""

driver.init()
context = driver.Device(0).make_context()
try:
    values = np.random.default_rng(0).standard_normal(256, dtype=np.float32)
    got = values.copy()
    driver.module_from_buffer(SQUARE).get_function("square")(driver.InOut(got), block=(256, 1, 1), grid=(1, 1))
finally:
    context.pop()
np.testing.assert_allclose(got, values * values, rtol=1e-6)
print("the kernel agrees")

"""Makes torch say that there is a GPU. Runs as `sitecustomize` in a build's environment, on Python 3.8 or later.

Its capability is the lowest that is wanted, so that what a package turns on for it compiles for every target.
"""

import importlib
import importlib.util
import os
import re
from types import SimpleNamespace

lowest = re.match(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
if lowest and importlib.util.find_spec("torch"):
    major, minor = map(int, lowest.groups())
    vars(importlib.import_module("torch.cuda")).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_capability=lambda device=None: (major, minor),
        get_device_properties=lambda device=None: SimpleNamespace(major=major, minor=minor, name="assumed"),
    )

import json
from pathlib import Path

from support.wheels import write_wheel

REQUIRES = json.loads(Path(__file__).with_name("tensorrt_llm.json").read_text())["requires"]


def add_tensorrt_llm(index):
    """Stand-ins with the real names, tags and requirements."""
    files = {"tensorrt_llm/__init__.py": "", "tensorrt_llm/ballast": bytes(100_000)}
    for version, requires in REQUIRES.items():
        for tags in ("cp310-cp310-linux_x86_64", "cp312-cp312-linux_x86_64", "cp312-cp312-linux_aarch64"):
            name = f"tensorrt_llm-{version}-{tags}.whl"
            index.add(name, write_wheel("vendor", name, files, requires=requires).read_bytes())

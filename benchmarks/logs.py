"""How `explain` grows with the log."""

from pathlib import Path

from benchmarks.measuring import WHEELYARD, measure
from wheelyard.model.text import MB

NOISE = (
    "#12 345.6   [12/73] /usr/local/cuda/bin/nvcc -I/venv/lib/python3.12/site-packages/torch/include -c csrc/a.cu -O3\n"
    "#12 345.7   csrc/a.h(31): \x1b[01;35mwarning\x1b[0m #177-D: variable was declared but never referenced\n"
    "#12 345.8   ptxas info    : Used 255 registers, 576 bytes cmem[0]\n"
)
ERROR = "a.h:3:10: fatal error: cudnn.h: No such file or directory\n"


def long_log(scratch: Path) -> dict[str, bool]:
    met = {}
    for form, noise in {"lines": NOISE, "no line breaks": NOISE.replace("\n", " ")}.items():
        runs = []
        for megabytes in (20, 200):
            with (scratch / "log").open("w") as log:
                log.writelines([noise * (MB // len(noise))] * megabytes + [ERROR])
            runs.append(measure(*WHEELYARD, "explain", scratch / "log", "--json"))
            print(f"  {megabytes} MB, {form}: {runs[-1]}")
        small, large = runs
        met[f"{form}: found, in linear time and bounded memory"] = (
            "cudnn-missing" in large.stdout and large.cpu <= 12 * small.cpu and large.memory <= 1.2 * small.memory
        )
    return met

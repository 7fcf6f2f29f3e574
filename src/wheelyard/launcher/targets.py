"""Which GPU code a file is compiled to. A target is written as nvcc does: `80`, `90a`, `100f`."""

import re

from .arguments import Command

# Link-time optimisation of device code cannot be combined with -gencode.
_OWN_OPTIONS = ("-gencode", "-arch", "-code", "-dlto", "--dlink-time-opt")


def retarget(command: Command, wanted: list[str]) -> Command:
    """Replace the package's GPU targets by the wanted ones, keeping any special target that the file needs."""
    asked = " ".join(value for name in ("-gencode", "-arch", "-code") for value in command.values(name))
    own = set(re.findall(r"(?:sm|compute|lto)_(\d+[af]?)", asked))
    special = sorted(name for name in own if not name.isdigit())
    names = [target.removesuffix("+PTX") for target in wanted]
    ptx = [target.removesuffix("+PTX") for target in wanted if target.endswith("+PTX")]
    if special and len(special) == len(own):
        # Written for those GPUs alone. If none is wanted it is still compiled, as the link needs its symbols.
        cubins = [_specialised(name, special) for name in names if _is_served(name, special)] or special
        ptx = [name for name in ptx if name in cubins]
    else:
        cubins = [cubin for name in names for cubin in _cubins_for(name, special)] + _floor(own, names)
    codes = [(name, "sm") for name in dict.fromkeys(cubins)] + [(name, "compute") for name in ptx]
    flags = [word for name, kind in codes for word in ("-gencode", f"arch=compute_{name},code={kind}_{name}")]
    return command.without(*_OWN_OPTIONS).plus(*flags)


def _cubins_for(name: str, special: list[str]) -> list[str]:
    """100a runs on 10.0 alone, so 10.3 still needs the plain one. No card but 9.0 runs 90."""
    specialised = _specialised(name, special)
    return [specialised, name] if specialised.endswith("a") and name != "90" else [specialised]


def _floor(own: set[str], wanted: list[str]) -> list[str]:
    """A file that starts at 8.9 may compile to stubs for 8.0, which an 8.9 card would then run."""
    lowest = min((int(name.rstrip("af")) for name in own), default=0)
    numbers = [int(name.rstrip("af")) for name in wanted]
    is_needed = lowest not in numbers and any(number // 10 == lowest // 10 and number < lowest for number in numbers)
    return [str(lowest)] if is_needed and str(lowest) in own else []


def _specialised(name: str, special: list[str]) -> str:
    if not name.isdigit():
        return name
    return f"{name}a" if f"{name}a" in special else f"{name}f" if _in_a_family(name, special) else name


def _is_served(name: str, special: list[str]) -> bool:
    number = name.rstrip("af")
    return f"{number}a" in special or _in_a_family(number, special)


def _in_a_family(number: str, special: list[str]) -> bool:
    """100f covers 100 and 103: the same major version, and a minor one no lower."""
    return any(name.endswith("f") and name[:-2] == number[:-1] and name[-2] <= number[-1] for name in special)

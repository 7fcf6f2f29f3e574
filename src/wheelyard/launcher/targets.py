"""Which GPU code a file is compiled to."""

import re

from .arguments import Command


def retarget(command: Command, wanted: list[str]) -> Command:
    """Replace the package's GPU targets by the wanted ones, keeping any special target that the file needs."""
    asked = " ".join(value for name in ("-gencode", "-arch", "-code") for value in command.values(name))
    own = set(re.findall(r"(?:sm|compute|lto)_(\d+[af]?)", asked))
    special = sorted(name for name in own if not name.isdigit())
    targets = [_specialise(target, special) for target in wanted]
    if special and len(special) == len(own):
        # Written for those GPUs alone. If none is wanted it is still compiled, as the link needs its symbols.
        targets = [target for target in targets if _is_served(target, special)] or special
    flags = []
    for target in dict.fromkeys(targets):
        name = target.removesuffix("+PTX")
        for code in ["sm", "compute"] if name != target else ["sm"]:
            flags += ["-gencode", f"arch=compute_{name},code={code}_{name}"]
    return command.without("-gencode", "-arch", "-code").plus(*flags)


def _specialise(target: str, special: list[str]) -> str:
    name, plus, ptx = target.partition("+")
    if not name.isdigit():
        return target
    if f"{name}a" in special:
        return f"{name}a{plus}{ptx}"
    return f"{name}f{plus}{ptx}" if _in_a_family(name, special) else target


def _is_served(target: str, special: list[str]) -> bool:
    number = target.removesuffix("+PTX").rstrip("af")
    return f"{number}a" in special or _in_a_family(number, special)


def _in_a_family(number: str, special: list[str]) -> bool:
    """100f covers 100 and 103: the same major version, and a minor one no lower."""
    return any(name.endswith("f") and name[:-2] == number[:-1] and name[-2] <= number[-1] for name in special)

"""The part of the matrix that a repository's workflows build. A fork begins with little, as the whole is costly."""

from dataclasses import dataclass

from wheelyard.config.matrix import Matrix
from wheelyard.model.axes import ARCHS, Selection, torch_order
from wheelyard.plan.expansion import platforms_of, table_for
from wheelyard.system.processes import Context


@dataclass(frozen=True)
class Scope:
    torches: int | None = None  # how many of the newest
    archs: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Scope":
        words = [word for word in text.lower().replace(",", " ").split() if word != "all"]
        numbers = [int(word) for word in words if word.isdecimal() and int(word)]
        archs = tuple(word for word in words if word in ARCHS)
        if len(numbers) > 1 or len(numbers) + len(archs) < len(words):
            raise ValueError(
                f"{text!r} is not `all`, nor how many of the newest torches and which archs, as in `4 x86_64`"
            )
        return cls(numbers[0] if numbers else None, archs)

    def narrowed(self, selection: Selection, matrix: Matrix, context: Context) -> tuple[Selection, list[str]]:
        """Returns the selection within the scope, and a note if that is less. A selector that was given stands."""
        if not (self.torches or self.archs):
            return selection, []
        table, _ = table_for(matrix.packages, context)
        platforms = [
            platform
            for package in matrix.packages
            for platform in platforms_of(package, selection, table)
            if not all(platform.pythons.values())  # each Python's value is its reason to be skipped
        ]
        choices = {}
        archs = {platform.arch for platform in platforms}
        if "arch" not in selection.choices and archs & set(self.archs) and archs - set(self.archs):
            choices["arch"] = tuple(arch for arch in self.archs if arch in archs)
        channels = {platform.channel for platform in platforms if platform.arch in choices.get("arch", archs)}
        torches = sorted({channel.torch for channel in channels if channel.runtime.has_torch}, key=torch_order)
        if "torch" not in selection.choices and self.torches and len(torches) > self.torches:
            without_torch = {channel.torch for channel in channels if not channel.runtime.has_torch}
            choices["torch"] = (*torches[-self.torches :], *without_torch)
        described = " and ".join(f"{axis} {', '.join(values)}" for axis, values in reversed(choices.items()))
        note = f"only {described} are planned. To widen that, set the repository variable WHEELYARD_SCOPE to `all`"
        return Selection({**selection.choices, **choices}), [note] if choices else []

"""What the launcher's journal says about a build."""

import re
from functools import partial
from pathlib import Path

from wheelyard.builder.sources import SourceTree
from wheelyard.jobs.records import Cost
from wheelyard.launcher.object_files import ObjectName
from wheelyard.launcher.state import Entry, Journal
from wheelyard.model.reports import Notice, Progress, Reporter
from wheelyard.system.files import open_beneath

_NINJA_OBJECT = re.compile(r"^build ((?:\$.|[^\s:$])+\.o):", re.MULTILINE)
_UNITY_OBJECT = re.compile(r"\.o\.\d+\.o$")  # as launcher/unity.py names the objects that it compiles


class Tally:
    def __init__(self, workspace: Path, source: SourceTree, report: Reporter) -> None:
        self._source = source
        self._open = partial(open_beneath, workspace)
        self._journal = Journal(workspace / "state", self._open)
        self._report = report
        self._entries_read = 0
        self._has_deferred = False
        self._first_planned: set[Path] | None = None
        self._expected: set[Path] = set()
        self._noted: set[str] = set()
        self._done: set[Path] = set()
        self._peak_memory = 0

    def update(self, memory: int = 0) -> list[Entry]:
        """Reports the progress since the last call, and returns the new entries."""
        self._peak_memory = max(self._peak_memory, memory)
        entries = self._journal.entries()[self._entries_read :]
        self._entries_read += len(entries)
        for folder in {entry.text for entry in entries if entry.kind == "started"}:
            planned = self._objects_planned_in(Path(folder))
            self._expected |= planned
            if self._first_planned is None:
                self._first_planned = planned
        if not self._has_deferred and any(entry.kind == "deferred" for entry in entries):
            self._has_deferred = True
            self._report(Notice("the C++ files are compiled as one unit, so they will all finish at once"))
        for entry in entries:
            if entry.kind != "linked":
                self._expected.update(map(Path, entry.objects))
            if entry.kind in {"compiled", "cached"}:
                self._done.update(map(Path, entry.objects))
            if entry.kind in {"note", "advice"} and entry.text not in self._noted:
                self._noted.add(entry.text)
                self._report(Notice(entry.text))
        # A build with no build.ninja, or with a second one, has no total that can be known, and a growing one misleads.
        is_total_known = self._expected == self._first_planned
        self._report(Progress(len(self._done), len(self._expected) if is_total_known else 0, memory))
        return entries

    def of_kind(self, *kinds: str) -> list[Entry]:
        return [entry for entry in self._journal.entries() if entry.kind in kinds]

    def cost(self) -> Cost:
        compiled = self.of_kind("compiled")
        cached = self.of_kind("cached")
        shared = [entry for entry in compiled + cached if not entry.sees_torch]
        return Cost(
            peak_memory=max([self._peak_memory, *(entry.peak_memory for entry in compiled)]),
            cuda_files_compiled=sum(len(entry.objects) for entry in compiled if entry.cuda),
            host_files_compiled=sum(len(entry.objects) for entry in compiled if not entry.cuda),
            files_from_cache=sum(len(entry.objects) for entry in cached),
            cold_cpu_seconds=round(sum(map(_cpu_seconds, compiled + cached)), 1),
            shared_cpu_seconds=round(sum(map(_cpu_seconds, shared)), 1),
        )

    def object_ids(self) -> set[str]:
        return {name.id for name in map(_name_of, self._journal.entries()) if name}

    def has_unlinked_placeholders(self) -> bool:
        """Returns whether a unity build's placeholders went somewhere other than a link, such as a static library."""
        unmade = {name for entry in self.of_kind("deferred") for name in entry.objects} - self._made_objects()
        return bool(unmade) and not self.has_failed()

    def has_failed(self) -> bool:
        """Returns whether one of the package's files, or a generated one, failed to compile and never succeeded.

        A file that setup.py writes to try a flag does not count. It lies at the top of the source, or outside it.
        """
        generated = [
            entry for entry in self.of_kind("failed") if "/" in entry.text and not entry.text.startswith("../")
        ]
        failed = {name for entry in self._of_own_files("failed") + generated for name in entry.objects}
        return bool(failed - self._made_objects())

    def ran_a_compiler(self) -> bool:
        if self._of_own_files("compiled", "cached", "left out"):
            return True
        return any(".so" in Path(name).suffixes for name in self._outputs())

    def bypass_note(self) -> str | None:
        """Returns a note for the user if some code was compiled without the launcher."""
        tree = self._source.root
        original = {tree / name for name in self._source.files}
        found = {str(path) for path in tree.rglob("*.o") if path not in original and "CMakeFiles" not in path.parts}
        linked = {name for entry in self.of_kind("linked") for name in entry.objects if Path(name) not in original}
        bypassing = [name for name in (found | linked) - self._outputs() if not _UNITY_OBJECT.search(name)]
        if not bypassing:
            return None
        return (
            f"{len(bypassing)} object file(s), such as {Path(min(bypassing)).name}, were compiled without the "
            "launcher, so its GPU targets, cache and memory limit did not apply to them"
        )

    def _of_own_files(self, *kinds: str) -> list[Entry]:
        """Returns the entries for the source's own files, and so none for those that setup.py writes to try a flag."""
        own = set(self._source.files)
        return [entry for entry in self.of_kind(*kinds) if entry.text in own]

    def _objects_planned_in(self, folder: Path) -> set[Path]:
        """Returns the objects that a folder's build.ninja lists, which tells how many compiles are still to come."""
        try:
            with self._open(folder / "build.ninja") as file:
                text = file.read().decode(errors="replace")
        except OSError:
            return set()
        return {folder / re.sub(r"\$(.)", r"\1", name) for name in _NINJA_OBJECT.findall(text)}

    def _made_objects(self) -> set[str]:
        return {name for entry in self.of_kind("compiled", "cached", "left out") for name in entry.objects}

    def _outputs(self) -> set[str]:
        return self._made_objects() | {entry.text for entry in self.of_kind("linked")}


def _name_of(entry: Entry) -> ObjectName | None:
    return ObjectName.parse(entry.object_file or "")


def _cpu_seconds(entry: Entry) -> float:
    """Returns the CPU time that the object took to compile, here or wherever the cache got it."""
    name = _name_of(entry)
    return name.cpu_seconds if name else entry.cpu_seconds

"""What each file took to compile, and so how much memory it will need."""

import hashlib
from pathlib import Path

from .journal import Journal
from .settings import Settings

_UNKNOWN_FILE = 3 * 1024**3  # a little over what a file that includes torch's headers takes
_SAMPLE = 3


def estimate(label: str, cuda: bool, settings: Settings) -> int:
    """What this file used before; else the most that the recipe, or its fellows in this build, suggest."""
    if peak := recall(label, settings.history)[0]:
        return peak * 11 // 10
    entries = Journal(settings.state).entries()
    peaks = [entry.peak_memory for entry in entries if entry.kind == "compiled" and entry.cuda == cuda]
    prior = settings.estimate or (_UNKNOWN_FILE if len(peaks) < _SAMPLE else 1)
    return max(prior, max(peaks, default=0) * 11 // 10)


def remember(label: str, peak: int, cpu_seconds: float, settings: Settings) -> None:
    path = _history_file(label, settings.history)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{peak} {cpu_seconds}")


def recall(label: str, history: str) -> tuple[int, float]:
    """Its peak memory and CPU seconds, or zeros."""
    try:
        peak, cpu_seconds = _history_file(label, history).read_text().split()
        return int(peak), float(cpu_seconds)
    except (OSError, ValueError):
        return 0, 0


def _history_file(label: str, history: str) -> Path:
    return Path(history, hashlib.sha256(label.encode(errors="replace")).hexdigest()[:16])

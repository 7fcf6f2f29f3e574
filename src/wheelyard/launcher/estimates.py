"""How much memory a file will need."""

import hashlib
from pathlib import Path

from .journal import Journal
from .settings import Settings

_UNKNOWN_FILE = 3 * 1024**3  # a little over what a file that includes torch's headers takes
_SAMPLE = 3


def estimate(label: str, cuda: bool, settings: Settings) -> int:
    """What this file used before; else the most that the recipe, or its fellows in this build, suggest."""
    remembered = _history_file(label, settings)
    if remembered.exists() and (text := remembered.read_text()).isdigit():
        return int(text) * 11 // 10 + 1
    entries = Journal(settings.state).entries()
    peaks = [entry.peak_memory for entry in entries if entry.kind == "compiled" and entry.cuda == cuda]
    prior = settings.estimate or (_UNKNOWN_FILE if len(peaks) < _SAMPLE else 1)
    return max(prior, max(peaks, default=0) * 11 // 10)


def remember(label: str, peak: int, settings: Settings) -> None:
    path = _history_file(label, settings)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(peak))


def _history_file(label: str, settings: Settings) -> Path:
    return Path(settings.history, hashlib.sha256(label.encode(errors="replace")).hexdigest()[:16])

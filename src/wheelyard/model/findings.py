"""What `audit` and `doctor` report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str
    mend: str
    harmless: bool = False

"""What the library reports: events while it works, and findings. The command line decides how each looks."""

from dataclasses import dataclass
from typing import Callable, Union

OUTPUT_SCHEMA = 1  # the version of the format that the commands print with --json


@dataclass(frozen=True)
class Phase:
    """The work on `subject` has entered the phase called `name`."""

    subject: str
    name: str


@dataclass(frozen=True)
class Progress:
    files_done: int
    files_total: int  # 0 if it is not known
    memory: int


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass
class Question:
    """A yes-or-no question. With no terminal it is not shown, and the answer stays no."""

    text: str
    is_agreed: bool = False


Event = Union[Phase, Progress, Notice, Question]
Reporter = Callable[[Event], None]


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str
    fix: str
    harmless: bool = False

"""Log files, which never hold a credential or a mirror's address."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from wheelyard.model.sources import Mirrors, without_credentials
from wheelyard.system.files import naming


def redact(text: str, mirrors: Mirrors) -> str:
    text = without_credentials(text)
    for name, url in vars(mirrors).items():
        if url:
            address = urlsplit(without_credentials(url))
            text = text.replace(address.geturl().rstrip("/"), f"<{name} mirror>")
            # Errors name the host alone, and files lie beside the index, not under it.
            for part in filter(None, [address.hostname, address.path.rstrip("/").removesuffix("/simple")]):
                if part in text:
                    text = re.sub(rf"(?<![\w.-]){re.escape(part)}(?![\w-])", f"<{name} mirror>", text)
    return text


class Log:
    """One file that everything done for a cell is appended to."""

    def __init__(self, path: Path, mirrors: Mirrors) -> None:
        self.path = path
        self._mirrors = mirrors
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("")

    def write(self, text: str) -> None:
        with naming(self.path), self.path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(redact(text, self._mirrors))

"""Runs uv, which may itself run a stranger's build backend. So no password is in its environment."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from wheelyard.system.context import Context
from wheelyard.system.files import absolute
from wheelyard.system.network import build_network_variables, inherited, proxy_variables

_SETTINGS = {
    "UV_NO_PROGRESS": "1",
    "UV_NO_WRAP": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_HTTP_TIMEOUT": "300",
    "UV_LOCK_TIMEOUT": "3600",
}


def run_uv(
    task: str,
    arguments: Sequence[str | Path],
    context: Context,
    indexes: Sequence[str] = (),
    blameless: bool = False,
) -> None:
    with context.cache.scratch() as scratch:
        config, home = scratch / "uv.toml", scratch / "home"
        home.mkdir()
        config.write_text(_config(indexes), encoding="utf-8")
        places = {
            "HOME": str(home),
            "NETRC": str(absolute(os.environ.get("NETRC") or "~/.netrc")),
            "UV_CACHE_DIR": str(context.cache.root / "uv"),
        }
        env = inherited("PATH", "TMPDIR", "LANG") | build_network_variables() | places | _SETTINGS
        context.run(task, [find_uv_bin(), "--config-file", config, *arguments], env=env, blameless=blameless)


def _config(indexes: Sequence[str]) -> str:
    proxies = {name.lower(): url for name, url in proxy_variables().items() if url}
    settings: dict[str, object] = {
        f"{scheme}-proxy": url
        for scheme in ("http", "https")
        if (url := proxies.get(f"{scheme}_proxy") or proxies.get("all_proxy"))
    }
    settings["no-proxy"] = proxies.get("no_proxy", "").replace(",", " ").split()
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    for number, url in enumerate(indexes, start=1):
        lines += ["[[index]]", f"url = {json.dumps(url)}", f"default = {json.dumps(number == len(indexes))}"]
    return "\n".join(lines)

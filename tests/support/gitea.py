"""A real Gitea on loopback."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from support.commands import wait_until
from support.github import Repository
from wheelyard.environments.conda import conda_programs
from wheelyard.model.urls import Mirrors
from wheelyard.system.cache import Cache
from wheelyard.system.processes import Context

SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[repository]
ROOT = {folder}/git
[actions]
ENABLED = false
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = error
"""


class Gitea:
    def __init__(self, url, token, folder):
        self.url, self.folder = url, folder
        self.variables = {"GITHUB_SERVER_URL": url, "GITHUB_API_URL": f"{url}/api/v1", "GITHUB_TOKEN": token}

    def new_repository(self):
        name, headers = f"wheels-{secrets.token_hex(4)}", {"Authorization": f"token {self.variables['GITHUB_TOKEN']}"}
        made = requests.post(f"{self.url}/api/v1/user/repos", json={"name": name, "auto_init": True}, headers=headers)
        made.raise_for_status()
        return Repository(f"owner/{name}", self.folder / f"git/owner/{name}.git")


def installed_gitea():
    return conda_programs("gitea", ["gitea"], Context(Cache.from_environment(), Mirrors())) / "gitea"


@contextmanager
def gitea_server(installed):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # It refuses to run as root, and another user can reach neither root's cache nor pytest's folders.
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "app.ini").write_text(SETTINGS.format(port=port, folder=folder))
        command = [shutil.copy(installed, folder), "--work-path", folder, "--config", folder / "app.ini"]
        for path in (folder, folder / "app.ini"):
            os.chown(path, user.pw_uid, user.pw_gid)
        env = {"PATH": os.environ["PATH"], "HOME": name, "USER": user.pw_name}
        options = {"user": user.pw_uid, "group": user.pw_gid, "env": env, "cwd": folder}

        def gitea(*arguments):
            done = subprocess.run([*command, *arguments], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        def is_ready():
            assert server.poll() is None, "Gitea has stopped"
            with suppress(requests.ConnectionError):
                return requests.get(f"http://127.0.0.1:{port}/api/healthz", timeout=60).ok

        gitea("migrate")
        account = ["--username=owner", "--email=owner@example.invalid", "--must-change-password=false"]
        gitea("admin", "user", "create", *account, "--random-password")
        token = gitea("admin", "user", "generate-access-token", "--username=owner", "--scopes=all", "--raw").split()[-1]
        with subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **options) as server:
            try:
                wait_until(is_ready)
                yield Gitea(f"http://127.0.0.1:{port}", token, folder)
            finally:
                server.kill()

"""A real Gitea on loopback, with one user, one private repository, and an organisation to fork it."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
[security]
INSTALL_LOCK = true
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
USER = ["--username", "bot", "--random-password", "--email", "bot@example.invalid", "--must-change-password=false"]


@contextmanager
def running_gitea(program):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # It refuses to run as root, and another account may not reach the checkout or pytest's folders.
    account = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "app.ini")
        settings.write_text(SETTINGS.format(port=port, folder=folder))
        gitea = [shutil.copy(program, folder), "--work-path", folder, "--config", settings]
        options = {"cwd": folder, "env": {"HOME": folder, "USER": account.pw_name, "PATH": os.defpath}, "text": True}
        if os.getuid() == 0:
            options |= {"user": account.pw_uid, "group": account.pw_gid}
            for path in folder, settings:
                os.chown(path, account.pw_uid, account.pw_gid)

        def administer(*arguments):
            return subprocess.check_output([*gitea, *arguments], **options)

        administer("migrate")
        administer("admin", "user", "create", *USER)
        scopes = "write:repository,write:issue,write:user,write:organization"
        token = administer("admin", "user", "generate-access-token", "-u", "bot", "--scopes", scopes, "--raw").split()[
            -1
        ]
        url = f"http://127.0.0.1:{port}"
        http = httpx.Client(base_url=f"{url}/api/v1", headers={"Authorization": f"token {token}"}, trust_env=False)
        with http, subprocess.Popen([*gitea, "web"], **options) as server:
            try:
                eventually(lambda: http.get("/version"))
                http.post("/orgs", json={"username": "theirs"}, timeout=60).raise_for_status()

                def api(method, path, **document):
                    reply = eventually(lambda: http.request(method, f"/repos/bot/toy{path}", json=document, timeout=60))
                    return reply.json() if reply.content else None

                def start_afresh():
                    for owner in "theirs", "bot":
                        http.delete(f"/repos/{owner}/toy", timeout=60)
                    http.post("/user/repos", json={"name": "toy", "private": True}, timeout=60).raise_for_status()

                yield SimpleNamespace(url=url, token=token, api=api, start_afresh=start_afresh)
            finally:
                server.kill()


@retry(retry=retry_if_exception_type(httpx.HTTPError), stop=stop_after_delay(60), wait=wait_fixed(0.1), reraise=True)
def eventually(request):
    """Gitea needs a moment to start, and to process a push."""
    return request().raise_for_status()

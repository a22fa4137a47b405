"""A private git server on this machine, with the download half of Git LFS."""

import base64
import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOGIN = "x-access-token:s3cret"


class GitServer(ThreadingHTTPServer):
    """Serves the repositories under a folder, to those who give `LOGIN`."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        name = path.split("/")[1].removesuffix(".git")
        if self.headers.get("Authorization") != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            self._reply(401, b"", {"WWW-Authenticate": "Basic"})
        elif path.endswith("/objects/batch"):
            objects = [one | self._download(name, one["oid"]) for one in json.loads(body)["objects"]]
            self._reply(
                200, json.dumps({"objects": objects}).encode(), {"Content-Type": "application/vnd.git-lfs+json"}
            )
        elif "/lfs/objects/" in path:
            self._reply(200, (self.server.root / path[1:]).read_bytes(), {})
        else:
            self._run_git(path, query, body)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def _download(self, name, oid):
        return {
            "actions": {"download": {"href": f"{self.server.url}/{name}/.git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"}}
        }

    def _run_git(self, path, query, body):
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self._reply(int(headers.pop("Status", "200").split()[0]), content, headers)

    def _reply(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

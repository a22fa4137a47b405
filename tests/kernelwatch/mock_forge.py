"""As much of GitHub's API as kernelwatch uses, on loopback, with faults to order."""

import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "ghs_secret123"
BOT = "github-actions[bot]"
PAGE = 30


@dataclass
class Fault:
    """Takes the place of the next reply to a request that matches. A status of None drops the connection."""

    request: str
    status: int | None
    headers: dict = field(default_factory=dict)
    message: str = ""
    takes_effect: bool = False
    then: object = None


class MockForge(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/api/v3"
        self.login, self.heads, self.targets, self.merged = BOT, {}, {}, {}
        self.comments, self.statuses, self.environments = [], [], {}
        self.jobs, self.logs, self.runs, self.branches = [], {}, {}, []
        self.faults, self.requests = [], []

    def add_comment(self, author, body, number=1):
        self.comments.append({"id": 1 + max((one["id"] for one in self.comments), default=0), "body": body})
        self.comments[-1] |= {"user": author and {"login": author}, "number": number}
        return self.comments[-1]

    def bodies(self, number=1):
        return [
            one["body"] for one in self.comments if one["user"] == {"login": self.login} and one["number"] == number
        ]

    @property
    def writes(self):
        return [request for request in self.requests if not request.startswith("GET")]

    def pull(self, number):
        sides = {"head": {"sha": self.heads[number]}, "base": {"ref": self.targets.get(number, "main")}}
        return {"number": number, "merge_commit_sha": "e" * 40} | sides

    def states(self, commit):
        return {one["context"]: one["state"] for one in self.statuses if one["commit"] == commit}

    def answer(self, method, path, document):
        match method, path.removeprefix("/api/v3").removeprefix("/repos/owner/name").split("/")[1:]:
            case "GET", []:
                return 200, {"default_branch": "main"}
            case "GET", ["user"] if self.login.endswith("[bot]"):
                return 403, {"message": "Resource not accessible by integration"}
            case "GET", ["user"]:
                return 200, {"login": self.login}
            case "GET", ["pulls"]:
                return 200, [self.pull(number) for number in self.heads]
            case "GET", ["pulls", number]:
                return 200, self.pull(int(number))
            case "GET", ["commits", commit, "pulls"]:
                return 200, self.merged.get(commit, [])
            case "GET", ["commits", commit, "statuses"]:
                return 200, [one for one in reversed(self.statuses) if one["commit"] == commit]
            case "GET", ["branches", *name] if "/".join(name) in self.branches:
                return 200, {"name": "/".join(name)}
            case "GET", ["actions", "runs", key] if int(key) in self.runs:
                return 200, self.runs[int(key)]
            case "GET", ["actions", "workflows", key, "runs"]:
                return 200, {"workflow_runs": [one for one in self.runs.values() if one["workflow_id"] == int(key)]}
            case "GET", ["actions", "runs", "7", "jobs"]:
                return 200, {"jobs": self.jobs}
            case "GET", ["actions", "jobs", key, "logs"] if int(key) in self.logs:
                return 200, self.logs[int(key)]
            case "GET", ["environments", name] if name in self.environments:
                return 200, self.environments[name]
            case "GET", ["issues", number, "comments"] if int(number) in self.heads:
                return 200, [one for one in self.comments if one["number"] == int(number)]
            case _, ["issues", _, _] if len(document.get("body", "")) > 65_536:
                return 422, {"message": "Body is too long"}
            case "POST", ["issues", number, "comments"]:
                return 201, self.add_comment(self.login, document["body"], int(number))
            case "PATCH", ["issues", "comments", key]:
                (comment,) = (one for one in self.comments if one["id"] == int(key))
                comment.update(document)
                return 200, comment
            case "DELETE", ["issues", "comments", key]:
                self.comments = [one for one in self.comments if one["id"] != int(key)]
                return 204, None
            case "POST", ["statuses", commit]:
                self.statuses.append(document | {"commit": commit, "id": len(self.statuses)})
                return 201, document
        return 404, {"message": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        forge, address, request = self.server, urlsplit(self.path), f"{self.command} {self.path}"
        document = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        forge.requests.append(request)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {"message": f"Bad credentials: {self.headers['Authorization']}"})
        if fault := next((one for one in forge.faults if re.match(one.request, request)), None):
            forge.faults.remove(fault)
            if fault.takes_effect:
                forge.answer(self.command, address.path, document)
            if fault.then:
                fault.then()
            return fault.status and self.reply(fault.status, {"message": fault.message}, fault.headers)
        status, answer = forge.answer(self.command, address.path, document)
        headers = {}
        if isinstance(answer, list):
            page = int(dict(parse_qsl(address.query)).get("page", 1))
            # As on GitHub, the link has another path than the request.
            link = f'<{forge.url}/repositories/7/list?page={page + 1}>; rel="next"'
            headers = {"Link": link} if len(answer) > page * PAGE else {}
            answer = answer[(page - 1) * PAGE : page * PAGE]
        return self.reply(status, answer, headers)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any

    def reply(self, status, answer, headers=None):
        content = b"" if answer is None else (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass

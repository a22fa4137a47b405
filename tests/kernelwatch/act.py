"""Runs workflow files with `act`, on this host and against a local Gitea. GitHub's own actions have stand-ins.

act evaluates the YAML: conditions, needs, outputs, matrices and expressions. This file plays GitHub's other parts:
it makes the events, keeps the artifacts, and starts the report when a run ends.
"""

import ctypes
import fcntl
import itertools
import json
import os
import re
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

STAND_INS = Path(__file__).parent / "stand_ins"
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1


@contextmanager
def only_loopback():
    """Takes the network from this thread and its children. act needs none, but always looks for a route outside."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("act is run only in a network namespace of its own, which takes root")
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


@contextmanager
def warm_kernelwatch():
    """Yields the shell command that stands for `kernelwatch`."""
    with tempfile.TemporaryDirectory() as folder:
        words = [str(Path(__file__).with_name("warm_cli.py")), f"{folder}/socket"]
        with subprocess.Popen([sys.executable, "-I", *words], stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield shlex.join([sys.executable, "-I", "-S", *words])
            finally:
                server.kill()


class Actions:
    def __init__(self, act, toy, gitea):
        self._act, self._toy, self._gitea = act, toy, gitea
        self._home = Path(tempfile.mkdtemp(dir=toy.root.parent))
        self._ids = itertools.count(1)
        self.artifacts, self.stubs = self._home / "artifacts", self._home / "stubs"
        for folder in self.artifacts, self.stubs:
            folder.mkdir()
        self.stub("nvidia-smi", "true")

    def stub(self, program, script):
        (self.stubs / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.stubs / program).chmod(0o755)

    def push(self, commit, workflow="history", before="0" * 40):
        return self.run(workflow, "push", {"ref": "refs/heads/main", "before": before, "after": commit}, commit)

    def pull_request(self, number, action="synchronize", workflow="gate", **fields):
        """Gitea describes a pull request as GitHub does."""
        pull = self._gitea.api("GET", f"/pulls/{number}")
        event = {"action": action, "number": number, "pull_request": pull, "sender": {"type": "User"}} | fields
        return self.run(workflow, "pull_request", event, pull["head"]["sha"], pull["head"]["ref"])

    def merge_group(self, commit, branch, parent, workflow="gate"):
        group = {"head_sha": commit, "head_ref": f"refs/heads/{branch}", "base_sha": parent}
        event = {"action": "checks_requested", "merge_group": group | {"base_ref": "refs/heads/main"}}
        return self.run(workflow, "merge_group", event, commit, branch)

    def rerun_failed_shards(self, run):
        """As "Re-run failed jobs" does, except that act also repeats the jobs that the shards need."""
        shards = [f"--matrix=shard:{name.split()[-1]}" for name in run.failed if name.startswith("Time shard")]
        assert shards, run.jobs
        return self.run(*run.started_with, run_id=run.id, attempt=run.attempt + 1, options=shards)

    def report(self, run, conclusion=None, fails=False):
        workflow, event_name, _, commit, branch = run.started_with
        ended = {"id": run.id, "run_attempt": run.attempt, "name": f"kernelwatch {workflow}", "event": event_name}
        ended |= {"head_sha": commit, "head_branch": branch, "html_url": f"{self._gitea.url}/runs/{run.id}"}
        ended["conclusion"] = conclusion or ("failure" if run.failed else "success" if run.jobs else "skipped")
        main = self._toy.git("rev-parse", "origin/main")
        done = self.run("report", "workflow_run", {"action": "completed", "workflow_run": ended}, main)
        assert bool(done.failed) == fails, done.log
        return done

    def run(self, workflow, event_name, event, commit, branch="main", run_id=None, attempt=1, options=()):
        """Runs `commit`'s copy of the workflow. In the result, `jobs` has the outcome of each that was not skipped."""
        run_id, folder = run_id or next(self._ids), Path(tempfile.mkdtemp(dir=self._home))
        text = self._toy.git("show", f"{commit}:.github/workflows/kernelwatch-{workflow}.yml")
        # YAML reads the key `on` as true.
        assert event_name in yaml.safe_load(text)[True]
        (folder / "workflow.yml").write_text(_with_job_totals(text))
        (folder / "event.json").write_text(json.dumps(event | {"repository": {"default_branch": "main"}}))
        variables = {
            "ARTIFACTS": self.artifacts,
            "GITHUB_SERVER_URL": self._gitea.url,
            "GITHUB_API_URL": f"{self._gitea.url}/api/v1",
            "GITHUB_REPOSITORY": "bot/toy",
            "GITHUB_REF": f"refs/heads/{branch}",
            "SHA_REF": commit,
            "GITHUB_RUN_ID": run_id,
            "GITHUB_RUN_ATTEMPT": attempt,
        }
        command = [self._act, event_name, "--workflows=workflow.yml", "--eventpath=event.json", "--json", *options]
        command += ["--platform=ubuntu-latest=-self-hosted", "--platform=gpu=-self-hosted", "--no-skip-checkout"]
        command += ["--action-offline-mode", "--no-cache-server", "--container-daemon-socket=-"]
        command += ["--artifact-server-addr=127.0.0.1", "--cache-server-addr=127.0.0.1", "--concurrent-jobs=2"]
        command += [f"--action-cache-path={folder}", f"--secret=GITHUB_TOKEN={self._gitea.token}", "--insecure-secrets"]
        command += [f"--env={name}={value}" for name, value in variables.items()]
        for action, version in set(re.findall(r"uses: ([^.\s]\S+)@(\w+)", text)):
            stand_in = STAND_INS / action.rpartition("/")[2]
            assert stand_in.is_dir(), f"{action} has no stand-in"
            command.append(f"--local-repository={action}@{version}={stand_in}")
        done = subprocess.run(command, cwd=folder, env=self._environment(), capture_output=True, text=True)

        lines = [json.loads(line) for line in done.stdout.splitlines()]
        jobs = {_job_name(line["job"]): line["jobResult"] for line in lines if "jobResult" in line}
        printed = [line["msg"] for line in lines if line.get("raw_output") or line["level"] == "error"]
        log = "".join(printed) + done.stderr
        failed = [name for name, result in jobs.items() if result != "success"]
        assert bool(done.returncode) == bool(failed) and self._gitea.token not in log, log
        summary = "".join(line["content"] for line in lines if line.get("command") == "summary")
        shutil.rmtree(folder)
        started_with = workflow, event_name, event, commit, branch
        return SimpleNamespace(
            id=run_id, attempt=attempt, started_with=started_with, jobs=jobs, failed=failed, log=log, summary=summary
        )

    def _environment(self):
        """Jobs inherit it. It gives act no version check, no Docker and no configuration of the user's."""
        path = os.pathsep.join([str(self.stubs), self._toy.env["PATH"]])
        env = {name: value for name, value in self._toy.env.items() if not name.startswith(("GITHUB_", "XDG_"))}
        del env["PYTHONPATH"]
        offline = {"ACT_DISABLE_VERSION_CHECK": "1", "DOCKER_HOST": f"unix://{self._home}/no-docker"}
        return env | offline | {"PATH": path, "no_proxy": "127.0.0.1"}


def _with_job_totals(text):
    """act leaves `strategy.job-total` empty. Only the gate uses it."""
    matrices = [job["strategy"]["matrix"] for job in yaml.safe_load(text)["jobs"].values() if "strategy" in job]
    return text.replace("${{ strategy.job-total }}", str(len(matrices[0]["shard"]))) if matrices else text


def _job_name(label):
    """From act's `WORKFLOW/NAME-INDEX`."""
    return re.sub(r"-\d+$", "", label.partition("/")[2].strip())

"""Runs a workflow's jobs from its own file. Its commands are real; checkouts and artifacts are imitated."""

import fnmatch
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import yaml


class Runner:
    def __init__(self, toy, remote, variables):
        self.toy, self.remote, self.home = toy, remote, toy.root.parent
        stubs = self.home / "stubs"
        stubs.mkdir()
        (stubs / "nvidia-smi").symlink_to(shutil.which("true"))
        path = os.pathsep.join([str(stubs), str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {name: value for name, value in toy.env.items() if not name.startswith("GITHUB_")}
        self.env |= {"PATH": path, "no_proxy": "127.0.0.1"} | variables
        self.artifacts = {}

    def job(self, workflow, name, values):
        """`values` are those of the `${{ }}` expressions."""
        job = yaml.safe_load((self.toy.root / f".github/workflows/kernelwatch-{workflow}.yml").read_text())["jobs"][
            name
        ]
        return self.steps(job["steps"], values)

    def steps(self, steps, values):
        temp = Path(tempfile.mkdtemp(dir=self.home))
        workspace, summary = temp / "workspace", temp / "summary"
        workspace.mkdir()
        summary.touch()
        values = values | {"runner.temp": temp}

        def filled(mapping):
            return {
                key: re.sub(r"\$\{\{ (.*?) \}\}", lambda at: str(values[at[1]]), str(one))
                for key, one in mapping.items()
            }

        passed, log = True, ""
        for step in steps:
            if not (passed or "if" in step):
                continue
            if "uses" in step:
                self._use(step["uses"].partition("@")[0], filled(step.get("with", {})), workspace)
                continue
            env = (
                self.env | {"RUNNER_TEMP": str(temp), "GITHUB_STEP_SUMMARY": str(summary)} | filled(step.get("env", {}))
            )
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(["bash", "-e", "-c", step["run"]], cwd=workspace, env=env, **pipes)
            passed, log = passed and done.returncode == 0, log + done.stdout
        return SimpleNamespace(passed=passed, log=log, summary=summary.read_text(), temp=temp)

    def _use(self, action, options, workspace):
        match action:
            case "actions/checkout":
                self.toy.git("clone", "--quiet", "--branch", "main", self.remote, workspace)
                self.toy.git("-C", workspace, "checkout", "--quiet", "--detach", options.get("ref", "main"))
                # Nothing that follows may count on the checkout's credentials.
                self.toy.git("-C", workspace, "remote", "set-url", "origin", re.sub("//.*@", "//", self.remote))
            case "actions/upload-artifact" | "actions/upload-pages-artifact":
                if any(Path(options["path"]).glob("*")):
                    self.artifacts[options["name"]] = options["path"]
            case "actions/download-artifact":
                for name in fnmatch.filter(self.artifacts, options.get("pattern") or options["name"]):
                    shutil.copytree(self.artifacts[name], options["path"], dirs_exist_ok=True)
            case _:
                assert action in ("./.github/actions/kernelwatch", "actions/deploy-pages")

"""The asv plugin: measure any commit in the Python that runs asv, offline, with no prompt, keeping samples.

In `asv.conf.json`: `"plugins": [".kernelwatch.asv_plugin"]` and `"environment_type": "host"`.
"""

import functools
import json
import os
import secrets
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernelwatch import asv_results
from kernelwatch.asv_internals import (
    Environment,
    EnvironmentUnavailable,
    Git,
    Machine,
    Results,
    Run,
    get_filename,
    log,
    util,
)
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.checkout import add_history, copy_tree, describe_left_out
from kernelwatch.gate.commands.paths import folder_spellings
from kernelwatch.gate.extensions.build import build_extensions
from kernelwatch.gate.extensions.detect import find_extensions
from kernelwatch.gate.extensions.job import WITHOUT_BUILDING, BuildFailure, Job
from kernelwatch.gate.git import Revision, with_repository
from kernelwatch.gate.lfs import check_suite_data
from kernelwatch.gate.logins import hide_logins
from kernelwatch.gate.packages.own import Packages, Supplier
from kernelwatch.gate.repository import Repository
from kernelwatch.gate.source import SuiteSource
from kernelwatch.measure import measured
from kernelwatch.measure.declare import DETAILS_VARIABLE
from kernelwatch.measure.machine import DESCRIPTION_VARIABLE, FORK_SAFE_ENVIRONMENT, describe_machine
from kernelwatch.portable.children import PATH_VARIABLE, REPORTS_VARIABLE
from kernelwatch.portable.origin import source_variables, with_root
from kernelwatch.project import Project
from kernelwatch.results import details
from kernelwatch.results.atomic import replacing
from kernelwatch.results.described import LISTING
from kernelwatch.results.register import asv_entries, read_register

_stock_run = Run.run.__func__
_stock_write_json = util.write_json
_describe_machine = functools.cache(describe_machine)
_RUN = secrets.token_hex(8)
_supplied: dict[str, Packages] = {}
_held = ExitStack()
"""Keeps the commits' packages in the cache for as long as asv runs."""
_STARTUP = Path(__file__).parent / "portable/startup"


class Host(Environment):  # type: ignore[misc]
    """The running interpreter and its packages, with the checked-out commit's source and extensions ahead of them."""

    tool_name = "host"
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: dict[Any, str]) -> None:
        if not self.matches(python):
            raise EnvironmentUnavailable(f"the host environment is the Python that runs asv, which is not {python}")
        if requirements:
            raise util.UserError("the host environment installs nothing, so the matrix cannot name requirements")
        try:
            self._settings = Project.from_settings(vars(conf), Path.cwd() / "asv.conf.json")
        except KernelwatchError as error:
            raise util.UserError(str(error)) from error
        # The base class reads this before it sets it.
        self._requirements = requirements
        self._run_token = _RUN
        super().__init__(conf, python, requirements, tagged_env_vars)
        self._build_command = self._install_command = self._uninstall_command = []  # type: ignore[var-annotated]
        self._details_machine = getattr(conf, "details_machine", None)

    @classmethod
    def matches(cls, python: str) -> bool:
        return python == f"{sys.version_info.major}.{sys.version_info.minor}"

    def check_presence(self) -> bool:
        return Path(self._path, "asv-env-info.json").is_file()

    def _setup(self) -> None:
        Path(self._path).mkdir(parents=True, exist_ok=True)

    def _get_install_checksum(self) -> list[Any]:
        """asv would keep the last run's checkout, with an extension that another torch or compiler may have built."""
        return [*super()._get_install_checksum(), self._run_token]

    def _install_project(self, repo: Any, commit_hash: str, build_dir: str) -> None:
        self._log.write_text("")
        packages = self._packages(commit_hash)
        if not self._settings.builds_extensions:
            return
        job = Job(
            checkout=Path(self._build_root),
            root=Path(build_dir),
            source_dirs=self._settings.source_dirs,
            python=sys.executable,
            variables=packages.for_build(os.environ),
            matrix_variables=self.build_env_vars,
            timeout=self._install_timeout,
            log=self._log,
            announce=lambda doing: log.info(f"{commit_hash[:8]}: {doing}"),
        )
        try:
            build_extensions(job)
        except BuildFailure as failure:
            problem = f"The extension of {commit_hash[:8]} does not build ({failure}); {WITHOUT_BUILDING}"
            raise _failed_build(f"{failure.output}\n{problem}") from failure

    @property
    def _log(self) -> Path:
        return Path(self._path, "build.log")

    def _packages(self, commit: str) -> Packages:
        """The commit's own, where it asks for others than the working tree does."""
        if commit not in _supplied:
            project, revision = self._settings, Revision(commit[:8], commit)
            supplier = Supplier(
                with_repository(project),
                revision,
                rivals=(),
                python=sys.executable,
                variables=os.environ,
                checkout=Path(self._build_root),
                log=self._log,
                held=_held,
                announce=lambda doing: log.warning(f"{revision.name}: {doing}"),
            )
            try:
                _supplied[commit] = packages = supplier.supply()
            except KernelwatchError as error:
                problem = f"{revision.name} asks for other packages than this Python has: {error}"
                raise _failed_build(f"{error.trace}\n{problem}") from error
            if packages.is_own:
                asv_results.toolchains[commit] = _describe_toolchain(packages)
        return _supplied[commit]

    def run(self, args: list[str], **kwargs: Any) -> Any:
        checkout = Path(self._build_root, self._repo_subdir)
        # asv leaves these unset where an earlier entry of the matrix has checked the commit out.
        self._set_commit_hash(self.installed_commit_hash)
        self._set_build_dirs(str(checkout), self._global_env_vars.get("ASV_BUILD_CACHE_DIR"))
        env = dict(kwargs.pop("env", os.environ)) | self._global_env_vars | FORK_SAFE_ENVIRONMENT
        project = self._settings
        env |= source_variables(checkout, folder_spellings(project.root), project.source_dirs, project.benchmark_dir)
        env = self._packages(env["ASV_COMMIT"]).for_build(env) if "ASV_COMMIT" in env else env
        if args[1:2] in (["run"], ["run_server"], ["setup_cache"]):
            args, env = ["-P", "-m", "kernelwatch.worker.run", *args], self._for_proof(env)
        elif find_extensions(checkout, project.source_dirs):
            # Its sitecustomize puts the commit ahead of an editable install.
            env["PYTHONPATH"] = os.pathsep.join([str(_STARTUP), env["PYTHONPATH"]])
        # asv's runner takes PYTHONPATH off its import path unless this is set too.
        env["ASV_PYTHONPATH"] = env["PYTHONPATH"]
        if self._details_machine:
            results = project.results_dir / get_filename(self._details_machine, env["ASV_COMMIT"], self.name)
            env[DETAILS_VARIABLE] = str(results.with_suffix(details.SUFFIX))
        if args[1:2] == ["discover"]:
            args = ["-m", "kernelwatch.worker.discover", *args[2:]]
        if kwargs.get("timeout") is None:
            kwargs["timeout"] = self._install_timeout
        return util.check_output([sys.executable, *args], env=env, **kwargs)

    def _for_proof(self, variables: dict[str, str]) -> dict[str, str]:
        """As in a gate, a benchmark's child processes get the commit's code too, and report what they import."""
        folder = Path(self._path).absolute()
        reports, harness = folder / "children", folder / "harness"
        reports.mkdir(exist_ok=True)
        # A child may be another Python, which must find kernelwatch but nothing that is installed beside it.
        harness.mkdir(exist_ok=True)
        (harness / "kernelwatch").unlink(missing_ok=True)
        (harness / "kernelwatch").symlink_to(Path(__file__).parent)
        paths = {
            name: os.pathsep.join([str(_STARTUP), variables[name], str(harness)])
            for name in ("PYTHONPATH", PATH_VARIABLE)
        }
        return with_root(variables, folder) | paths | {REPORTS_VARIABLE: str(reports)}


def _describe_toolchain(packages: Packages) -> dict[str, str]:
    """In a process of its own, as this one has imported another torch."""
    script = "import json, kernelwatch.measure.machine as machine; print(json.dumps(machine.describe_machine()))"
    printed = util.check_output([sys.executable, "-P", "-c", script], env=packages.added_to(os.environ))
    description = json.loads(printed.splitlines()[-1])
    return {name: description[name] for name in ("torch", "triton", "cuda")}


def setup() -> None:
    """Called by asv as it loads the plugin. asv has no settings for any of these."""
    Machine.load = classmethod(_load_machine)
    Run.run = classmethod(_run)
    Results.add_result, Results.save = asv_results.add_result, asv_results.save
    util.write_json = _write_json
    Git.checkout = _checkout
    hide_logins()


def _checkout(repo: Any, path: str, commit: str) -> None:
    """asv would clone each submodule from its server, with no login, and may leave LFS pointers in place of data."""
    shutil.rmtree(path, ignore_errors=True)
    try:
        for note in describe_left_out(copy_tree(Path(repo._path), commit, Path(path))):
            log.warning(note)
        add_history(Path(repo._path), commit, Path(path))
    except KernelwatchError as error:
        raise _failed_build(f"{commit[:8]}: {error}") from error


def _failed_build(message: str) -> Any:
    """Only this error makes asv record a failed build, and go on to the next commit."""
    log.error(message)
    return util.ProcessError(["build"], 1, "", message)


def _load_machine(cls: Any, /, machine_name: str | None = None, **_: Any) -> Any:
    """Describe the machine afresh; asv's file in the home folder would outlive a driver or torch upgrade."""
    machine = cls()
    given = os.environ.get(DESCRIPTION_VARIABLE)
    vars(machine).update(json.loads(given) if given else _describe_machine())
    machine.machine = machine_name or machine.machine
    return machine


def _run(cls: Any, /, conf: Any, **options: Any) -> Any:
    """Always keep samples, and tell the environment beside which machine's results the details go."""
    try:
        project = Project.from_settings(vars(conf), Path.cwd() / "asv.conf.json")
        if Repository.at(project.repo).is_checked_out:
            check_suite_data(project, SuiteSource(project.benchmark_dir).may_read)
    except KernelwatchError as error:
        raise util.UserError(str(error)) from error
    if not options.get("dry_run"):
        conf.details_machine = Machine.load(machine_name=options.get("machine")).machine
    with tempfile.TemporaryDirectory() as folder:
        os.environ[measured.FOLDER_VARIABLE] = folder
        try:
            return _stock_run(cls, conf, **options | {"record_samples": True})
        finally:
            del os.environ[measured.FOLDER_VARIABLE]


def _write_json(path: str, data: Any, *args: Any, **kwargs: Any) -> None:
    """asv would drop the recorded and imported benchmarks from its list, and so from its own pages."""
    if Path(path).name == LISTING:
        try:
            data = asv_entries(read_register(Path(path).parent)) | data
        except KernelwatchError as error:
            raise util.UserError(str(error)) from error
    with replacing(Path(path)) as draft:
        _stock_write_json(str(draft), data, *args, **kwargs)

"""The settings that kernelwatch takes from a project's `asv.conf.json`, or assumes for a project without one."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import json5

from kernelwatch.command import lies_within
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.git_command import ask_git
from kernelwatch.settings import settings_at_hand

PLUGIN = ".kernelwatch.asv_plugin"
MATRIX_KEYS = ("pythons", "matrix", "include", "exclude")
BUILD_KEYS = ("build_command", "install_command", "uninstall_command")
BUILD_SECONDS = 3600
"""asv's ten minutes are too few for many a CUDA extension."""
_EXTENSIONS_KEY = "build_extensions"
_REGRESSION_KEYS = ("regressions_thresholds", "regressions_first_commits")
_NAMES = ("asv.conf.json", "asv.conf.jsonc")
_RESULTS = ".asv/results"
_URL = re.compile(r"\w[\w+.-]*://|[^/]+@[^/]+:")
_WEB_ADDRESS = re.compile(r"https?://", re.IGNORECASE)


class NoProject(KernelwatchError):
    """No configuration was found, or several. One that cannot be read is a plain `KernelwatchError`."""


@dataclass(frozen=True)
class Project:
    config: Path
    """`asv.conf.json`. Without one, `pyproject.toml`, which need not exist."""
    repo: Path
    """The repository's working tree. With a `url`, only the folder of the configuration."""
    url: str | None
    subdir: str
    source_dirs: tuple[str, ...]
    """The folders under `root` that hold the code under test. Each goes on the import path."""
    builds: bool
    """Whether the code is to be built, if it can be, rather than imported from `source_dirs`."""
    environment_type: str
    launch_method: str
    benchmark_dir: Path
    results_dir: Path
    timeout: float
    install_timeout: float
    name: str = ""
    commit_url: str = ""
    """asv's `show_commit_url`, to which a commit's hash is appended. Empty unless it is a web address."""
    matrix: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The settings from which asv makes its list of environments."""
    build: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """asv's commands to build, install and uninstall the project, and whether its extensions are built."""
    branches: tuple[str | None, ...] = ()
    """Those whose history is watched. None stands for the default branch."""
    regressions: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """asv's settings that mute regressions."""

    @property
    def uses_asv(self) -> bool:
        return self.config.name != "pyproject.toml"

    @property
    def root(self) -> Path:
        """The top of the project in the working tree."""
        return (self.repo / self.subdir).resolve()

    @property
    def builds_extensions(self) -> bool:
        """Whether the code in `source_dirs` gets its compiled extensions, if it has any."""
        return bool(self.build.get(_EXTENSIONS_KEY, True))

    @property
    def clones(self) -> list[Path]:
        """Where the commits may be had without fetching. asv mirrors a URL in a folder named after the project."""
        return [self.repo, self.config.parent / self.name] if self.url else [self.repo]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], config: Path) -> "Project":
        """Paths in the settings are relative to the folder of `config`; the defaults are asv's."""
        folder, repo = config.parent, settings.get("repo", ".")
        source_dirs = settings.get("source_dirs", ["."])
        if not (isinstance(source_dirs, list) and source_dirs and all(map(lies_within, source_dirs))):
            raise KernelwatchError(f"source_dirs must list folders inside the repository, not {source_dirs!r}")
        if not isinstance(settings.get(_EXTENSIONS_KEY, True), bool):
            raise KernelwatchError(f"{_EXTENSIONS_KEY} must be true or false, not {settings[_EXTENSIONS_KEY]!r}")
        environment_type = str(settings.get("environment_type") or "virtualenv")
        url = repo if _URL.match(repo) else None
        commit_url = str(settings.get("show_commit_url") or "")
        branches = settings.get("branches") or []
        branches = branches if isinstance(branches, list) else [branches]
        return cls(
            config=config,
            repo=(folder if url else folder / repo).resolve(),
            url=url,
            subdir=str(settings.get("repo_subdir") or ""),
            source_dirs=tuple(source_dirs),
            builds=environment_type != "host" and "source_dirs" not in settings,
            environment_type=environment_type,
            launch_method=str(settings.get("launch_method") or "auto"),
            benchmark_dir=(folder / settings.get("benchmark_dir", "benchmarks")).resolve(),
            results_dir=folder / settings.get("results_dir", "results"),
            timeout=float(settings.get("default_benchmark_timeout", 60)),
            install_timeout=float(settings.get("install_timeout", 600)),
            name=str(settings.get("project") or folder.name),
            commit_url=commit_url if _WEB_ADDRESS.match(commit_url) else "",
            build={key: settings[key] for key in (*BUILD_KEYS, _EXTENSIONS_KEY) if key in settings},
            matrix={key: settings[key] for key in MATRIX_KEYS if key in settings},
            branches=tuple(None if name is None else str(name) for name in branches),
            regressions={key: settings[key] for key in _REGRESSION_KEYS if key in settings},
        )


def read_config(config: Path) -> Any:
    content = config.read_bytes()
    return json5.loads(content.decode(json.detect_encoding(content)))


def read_project(config: Path) -> Project:
    if config.name == "pyproject.toml":
        return assumed_project(config.absolute().parent)
    try:
        return Project.from_settings(read_config(config), config.absolute())
    except OSError as error:
        raise KernelwatchError(f"cannot read {config}: {error.strerror}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise KernelwatchError(f"cannot read {config}: {one_line(error)}") from error


def find_project(start: Path) -> Project:
    """The project configured in `start` or the nearest folder above it; failing that, in one folder just below.

    A project without asv is known by its commands, or by its results.
    """
    for folder in (start, *start.parents):
        if found := configs_in(folder):
            return read_project(found[0])
    assumed = assumed_project(start)
    if _names_commands(assumed.root):
        return assumed
    below = configs_below(start)
    if len(below) > 1:
        raise NoProject(f"{below[0]} and {below[1]} are both asv configurations; name one with --config")
    if below:
        return read_project(below[0])
    if assumed.results_dir.is_dir():
        return assumed
    raise NoProject(
        f"there is no asv.conf.json in {start}, above it or just below it, "
        "no commands in [tool.kernelwatch], and no results"
    )


def project_at(start: Path) -> Project:
    """For what needs no configuration: as `find_project`, but any folder will do."""
    try:
        return find_project(start)
    except NoProject:
        return assumed_project(start)


def assumed_project(start: Path) -> Project:
    """At the nearest folder whose settings have commands, or else at the top of the repository."""
    start = start.resolve()
    top = Path(ask_git(start, "rev-parse", "--show-toplevel") or start).resolve()
    inside = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
    root = next(filter(_names_commands, inside), top)
    settings = {
        "repo": os.path.relpath(top, root),
        "repo_subdir": os.path.relpath(root, top),
        "environment_type": "host",
        "source_dirs": [source_folder(root)],
        "results_dir": _RESULTS,
        "install_timeout": BUILD_SECONDS,
    }
    return Project.from_settings(settings, root / "pyproject.toml")


def source_folder(root: Path) -> str:
    if any(root.glob("src/**/*.py")):
        return "src"
    # Beside C++, packages often lie in a folder named after their language.
    holds_packages = any(root.glob("python/*/__init__.py")) and not (root / "python/__init__.py").exists()
    return "python" if holds_packages else "."


def _names_commands(folder: Path) -> bool:
    return bool(settings_at_hand(folder).commands)


def configs_in(folder: Path) -> list[Path]:
    return [folder / name for name in _NAMES if (folder / name).is_file()]


def configs_below(folder: Path) -> list[Path]:
    return sorted(path for name in _NAMES for path in folder.glob(f"*/{name}"))

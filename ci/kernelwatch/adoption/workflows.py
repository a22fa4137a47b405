"""The files that GitHub Actions reads."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelwatch.adoption.addresses import logins_in, shell_line
from kernelwatch.adoption.setup_action import Runner, action_values

_PINS = {
    "checkout": "actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2",
    "upload": "actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0",
    "download": "actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0",
}
_WORKFLOWS = ("gate", "diff", "report", "history", "daily")
STAMP = "# Written by `kernelwatch init`, in version 2 of the workflows. Keep this line: upgrades go by it."
SETUP = ".github/actions/kernelwatch/action.yml"
HISTORY, DAILY = ".github/workflows/kernelwatch-history.yml", ".github/workflows/kernelwatch-daily.yml"


def render(template: str, **values: object) -> str:
    # GitHub's expressions use Jinja's usual braces.
    templates = Environment(
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template(f"{template}.jinja").render(values)


def workflow_files(
    branch: str,
    tool: list[str],
    suite: list[str],
    shards: int = 1,
    variables: Mapping[str, str] | None = None,
    diff: bool = True,
    runner: Runner = Runner(),  # noqa: B008 It is immutable.
) -> dict[str, str]:
    """Each file's text, by its path.

    `tool` and `suite` are the arguments of `pip install` for kernelwatch, and for what the benchmarks import.
    `variables` are set while the history is measured.
    The `diff` workflow has something to show only for an asv suite.
    """
    action = render("action.yml", **action_values(tool, suite, runner))
    values = _PINS | {"branch": branch, "shards": list(range(1, shards + 1)), "variables": variables}
    logins = {"tool_logins": logins_in(shell_line(tool)), "suite_logins": logins_in(action)}
    names = [f"kernelwatch-{name}.yml" for name in _WORKFLOWS if diff or name != "diff"]
    files = {f".github/workflows/{name}": render(name, stamp=STAMP, **values, **logins) for name in names}
    files[SETUP] = action
    files[".github/actionlint.yaml"] = "self-hosted-runner:\n  labels: [gpu]\n"
    return files


def first_version(branch: str) -> dict[str, str]:
    """The workflows as the first release wrote them. What differs from these is a user's edit."""
    names = [f"kernelwatch-{name}.yml" for name in ("gate", "diff", "report", "history")]
    values = _PINS | {"branch": branch, "shards": [1], "variables": None}
    return {f".github/workflows/{name}": render(f"version1/{name}", **values) for name in names}

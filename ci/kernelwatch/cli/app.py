"""The commands, and their exit status: 0 pass, 1 regression or wrong result, 2 could not run or could not tell."""

import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from kernelwatch.cli import accept, changes, ci, comment, compare, dashboard, init, judge, results
from kernelwatch.cli.terminal import say, steady_streams
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.report.files import CODE_CHANGES, DIFF, REPORTS, clear_folder

_OUTCOMES = {"gate": REPORTS, "judge": REPORTS, "bisect": REPORTS, "diff": (CODE_CHANGES, DIFF)}

app = typer.Typer(help="Continuous benchmarking for GPU kernels.", add_completion=False, rich_markup_mode=None)
for command in (
    *(compare.gate, judge.judge, compare.diff, compare.bisect),
    *(changes.changes, accept.accept, dashboard.dashboard, dashboard.plot),
    *(results.export, results.show, comment.comment, init.init),
):
    app.command()(command)
app.add_typer(ci.app, name="ci")


def main() -> None:
    # A cancelled CI job then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    steady_streams()
    sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    try:
        return int(typer.main.get_command(app).main(arguments or ["--help"], "kernelwatch", standalone_mode=False) or 0)
    except KernelwatchError as error:
        say(str(error))
    except OSError as error:
        say(f"{error.filename2 or error.filename}: {error.strerror}" if error.filename else one_line(error))
    except Exception as error:
        # Which class a usage error has depends on Typer's version.
        if hasattr(error, "format_message"):
            say(error.format_message())
            _clear_outcome(*arguments)
        else:
            # Python's own status for a crash is 1, which here would mean a regression.
            traceback.print_exc()
    return 2


def _clear_outcome(name: str = "", *arguments: str) -> None:
    """After a mistyped command, the last run's verdict must not be taken for its own."""
    if name in _OUTCOMES:
        group: Any = typer.main.get_command(app)
        lenient = {"resilient_parsing": True, "ignore_unknown_options": True}
        command = group.commands[name]
        given = command.make_context(name, list(arguments), **lenient).params.get("out")
        if out := given or next(option.default for option in command.params if option.name == "out"):
            with suppress(KernelwatchError, OSError):
                clear_folder(Path(out), _OUTCOMES[name])

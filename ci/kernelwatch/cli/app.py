"""The commands, and their exit status: 0 pass, 1 regression or wrong result, 2 could not run."""

import io
import signal
import sys
import traceback

import typer

from kernelwatch.cli import accept, changes, ci, comment, compare, dashboard, init, results
from kernelwatch.cli.terminal import say
from kernelwatch.errors import KernelwatchError, one_line

app = typer.Typer(help="Continuous benchmarking for GPU kernels.", add_completion=False, rich_markup_mode=None)
for command in (
    *(compare.gate, compare.judge, compare.diff, compare.bisect),
    *(changes.changes, accept.accept, dashboard.dashboard, dashboard.plot),
    *(results.export, results.show, comment.comment, init.init),
):
    app.command()(command)
app.add_typer(ci.app, name="ci")


def main() -> None:
    # A cancelled CI job then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An arrow or a µ must not end the run in a terminal that lacks it.
        sys.stdout.reconfigure(errors="backslashreplace")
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
        else:
            # Python's own status for a crash is 1, which here would mean a regression.
            traceback.print_exc()
    return 2

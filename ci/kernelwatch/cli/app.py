"""The commands, and their exit status: 0 pass, 1 regression or wrong result, 2 could not run or could not tell."""

import pkgutil
import signal
import sys
import traceback
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelwatch.cli.terminal import say, tolerate_output_errors
from kernelwatch.errors import KernelwatchError, one_line
from kernelwatch.report.error_file import leave_error
from kernelwatch.report.files import CODE_CHANGES, DIFF, REPORTS, clear_folder

# By command, the files that it writes to its `--out` folder.
_OUTPUTS = {"gate": REPORTS, "judge": REPORTS, "bisect": REPORTS, "diff": (CODE_CHANGES, DIFF)}
_TAKE_A_COMMAND = ("gate", "bisect", "record")
# Each command's module and function. Only the one that runs is imported, as a gate is paid for by the second.
_COMMANDS = {
    "gate": "gate:gate",
    "judge": "judge:judge",
    "diff": "compare:diff",
    "bisect": "compare:bisect",
    "record": "record:record",
    "changes": "changes:changes",
    "accept": "accept:accept",
    "dashboard": "dashboard:dashboard",
    "plot": "dashboard:plot",
    "export": "results:export",
    "show": "results:show",
    "comment": "comment:comment",
    "init": "init:init",
    "import": "imports:import_files",
    "ci": "ci:app",
}


def parser_for(name: str = "") -> Any:
    """With that command alone; or with all, if there is no such command."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.callback()(_common_options)
    for one in [name] if name in _COMMANDS else _COMMANDS:
        command = pkgutil.resolve_name(f"kernelwatch.cli.{_COMMANDS[one]}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=one)
        else:
            app.command(one)(command)
    return typer.main.get_command(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kernelwatch {metadata.version('kernelwatch')}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Continuous benchmarking for GPU kernels."""


def main() -> None:
    # A cancelled CI job then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tolerate_output_errors()
    sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    arguments, words = _split_off_command(arguments)
    try:
        parser = parser_for(*arguments[:1])
        return int(parser.main(arguments or ["--help"], "kernelwatch", standalone_mode=False, obj=words) or 0)
    except KernelwatchError as error:
        _stop(str(error), error.trace)
    except OSError as error:
        _stop(f"{error.filename2 or error.filename}: {error.strerror}" if error.filename else one_line(error))
    except Exception as error:
        # Which class a usage error has depends on Typer's version.
        if hasattr(error, "format_message"):
            message = error.format_message()
            lacks_dashes = "extra argument" in message and arguments[0] in _TAKE_A_COMMAND and words is None
            _stop(message + ("; a command to measure goes after `--`" if lacks_dashes else ""))
            _clear_old_outputs(*arguments)
        else:
            # Python's own status for a crash is 1, which here would mean a regression.
            traceback.print_exc()
            leave_error(one_line(error), traceback.format_exc())
    return 2


def _stop(cause: str, trace: str = "") -> None:
    say(cause, trace=trace)
    leave_error(cause, trace)


def _split_off_command(arguments: list[str]) -> tuple[list[str], list[str] | None]:
    """The parser would drop the `--`, and take the command's first word for a commit."""
    if "--" not in arguments or arguments[0] not in _TAKE_A_COMMAND:
        return arguments, None
    end = arguments.index("--")
    command = _command(arguments[0])
    given = command.make_context(arguments[0], arguments[1:end], resilient_parsing=True, ignore_unknown_options=True)
    # Before the commits, it only ends the options.
    if any(one.required and given.params.get(one.name) is None for one in command.params) and len(arguments) <= end + 3:
        return arguments, None
    return arguments[:end], arguments[end + 1 :]


def _command(name: str) -> Any:
    return parser_for(name).commands[name]


def _clear_old_outputs(name: str = "", *arguments: str) -> None:
    """After a usage error, remove the previous run's files, so that nobody takes its verdict for this run's."""
    if name not in _OUTPUTS:
        return
    command = _command(name)
    parsed = command.make_context(name, list(arguments), resilient_parsing=True, ignore_unknown_options=True)
    default = next(option.default for option in command.params if option.name == "out")
    if out := parsed.params.get("out") or default:
        with suppress(KernelwatchError, OSError):
            clear_folder(Path(out), _OUTPUTS[name])

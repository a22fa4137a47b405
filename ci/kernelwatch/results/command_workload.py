"""What a command gave a series to do: its arguments, its inputs, and the benchmark's files that may choose those.

A step at a new workload is not blamed on the code. So whatever may leave the work as it was is left out.
"""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernelwatch.command import Command
from kernelwatch.harnesses.names import is_numbered
from kernelwatch.results.digest import digest
from kernelwatch.series import Series

_LAUNCHER = re.compile(r"python[0-9.]*|py\.?test|uv|poetry|pixi|run|env|(ba)?sh|exec|cd|&&|;")
_FILE_NAME = re.compile(r"(~|\.{0,2})/.*|[^\s]*\.(py|sh|json|jsonl|csv|tsv|txt|log|toml|ya?ml|ini|cfg|xml|html)")
_OPTION = re.compile(r"--?[A-Za-z].*", re.DOTALL)
# These say what to select, how long to time or how to report.
_INCIDENTAL_FLAG = re.compile(r"-[qvu]+|--(verbose|quiet|debug|overwrite|exitfirst|no-header|disable-warnings)")
_INCIDENTAL_OPTION = re.compile(
    r"--?((n|num)?-?(warm-?ups?|reps?|repeats?|repetitions|iters?|iterations|runs|trials|rounds)(-.+)?"
    r"|(print|show|save|log|plot|benchmark)(-.+)?|out|output|.*-(path|dir|file|format)|format|json|csv|md|seed|port"
    r"|filter|deselect|ignore|min-(run-)?time|min-samples|max-noise|timeout|tb|colou?r|durations|maxfail|junit-?xml)"
)
# To a script, these may be the sizes of a matrix.
_PYTESTS_OPTION = re.compile(r"-[kmpWrcosxqvl].*")
_STORED = re.compile(r"([0-9a-f]{8}):([0-9a-f]{8}):([0-9a-f,]*)")


class CommandWorkload(NamedTuple):
    """Each part is a hash."""

    arguments: str
    files: str
    inputs: tuple[str, ...]
    """Tensors' shapes and plain sizes. Sorted, and without the names of their variables."""

    @property
    def text(self) -> str:
        return f"{self.arguments}:{self.files}:{','.join(self.inputs)}"

    @property
    def label(self) -> str:
        return digest(self.arguments, self.inputs)[:8]

    def continues(self, earlier: "CommandWorkload") -> bool:
        """A callable may come to refer to more inputs or to fewer, and still do the same."""
        own, others = Counter(self.inputs), Counter(earlier.inputs)
        return self.arguments == earlier.arguments and (own <= others or others <= own)


def parse_workload(text: str) -> CommandWorkload | None:
    """None for the plain hash that a benchmark of an asv suite has."""
    match = _STORED.fullmatch(text)
    return match and CommandWorkload(match[1], match[2], tuple(filter(None, match[3].split(","))))


class Workloads:
    """Of one command's series at one commit."""

    def __init__(self, command: Command, root: Path, top: Path, suite: Sequence[str], named: Sequence[str]) -> None:
        """`root` is the project in the copy at `top`, from where the other paths start.

        `suite` has the files that may say what is measured, and `named` those in the command's words.
        """
        self._arguments = list(_arguments(command, root / command.folder))
        self._top, self._suite, self._named = top, [top / name for name in suite], [top / name for name in named]
        self._files = cache(self._hash_of_files)

    def of(self, series: Series, inputs: Mapping[str, str]) -> CommandWorkload:
        # Where the series' name holds an option's value, as of `--sizes 1 2`, the other values only add series.
        in_name = {value.strip("'\"") for value in series.params}
        arguments = sorted(words for words in self._arguments if not in_name & _values(words))
        files, hashes = self._files(series.benchmark), [digest(shape)[:8] for shape in inputs.values()]
        if is_numbered(series):  # Any edit may have changed the order of the calls.
            hashes.append(files)
        return CommandWorkload(digest(arguments)[:8], files, tuple(sorted(hashes)))

    def _hash_of_files(self, benchmark: str) -> str:
        """Of its script and those of the suite that the script mentions. Other benchmarks' files do not count."""
        scripts = [path for path in self._suite if path.suffix == ".py"]
        own = {path for path in scripts if path.stem in (*benchmark.split("."), "conftest")}
        own.update(path for path in self._named if path in self._suite)
        sources = (path.read_text(errors="replace") for path in own if path.suffix == ".py")
        mentioned = {word for source in sources for word in re.findall(r"[\w-]+", source)}
        own.update(path for path in self._suite if path.stem in mentioned)
        # A script may name the copy that it lies in, which is another for each commit.
        contents = (path.read_bytes().replace(os.fsencode(self._top), b"") for path in own)
        return digest(sorted(map(digest, contents)))[:8]


def _arguments(command: Command, folder: Path) -> Iterator[tuple[str, ...]]:
    """Each option with its values, and the words that follow no option. Their spelling is made alike."""
    groups: list[list[str]] = [[]]
    for word in _split(command.words):
        if _OPTION.fullmatch(word):
            option = word.replace("_", "-")
            groups.append([] if _INCIDENTAL_FLAG.fullmatch(option) else [option])
        elif not (_LAUNCHER.fullmatch(word) or _is_path(word, folder)):
            groups[-1].append(word)
    for group in filter(None, groups):
        is_pytests = command.runs_pytest and _PYTESTS_OPTION.fullmatch(group[0])
        if not (is_pytests or _INCIDENTAL_OPTION.fullmatch(group[0])):
            yield tuple(group)


def _split(words: Sequence[str]) -> Iterator[str]:
    """Also the line of `sh -c LINE`, and `--option=value`. The program is left out, and so is `-m MODULE`."""
    rest, is_launcher = iter(words[1:]), bool(_LAUNCHER.fullmatch(os.path.basename(words[0])))
    for word in rest:
        if is_launcher and word == "-m":
            next(rest, "")
        elif is_launcher and word == "-c":
            line = next(rest, "")
            try:
                yield from _split([words[0], *shlex.split(line)])
            except ValueError:
                yield line
        else:
            yield from word.split("=", 1) if _OPTION.fullmatch(word) else [word]
        is_launcher = bool(
            _LAUNCHER.fullmatch(os.path.basename(word)) or (is_launcher and _INCIDENTAL_FLAG.fullmatch(word))
        )


def _is_path(word: str, folder: Path) -> bool:
    """A slash does not tell, as a model's name may have one too."""
    path = word.rpartition("=")[2].partition("::")[0]
    return bool(_FILE_NAME.fullmatch(path) or (path and os.path.exists(folder / path.partition("/")[0])))


def _values(words: Iterable[str]) -> set[str]:
    return {value for word in words for value in word.split(",")}

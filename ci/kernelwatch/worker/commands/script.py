"""A running script, which a worker leads from one timing to the next."""

from collections import Counter
from typing import Any

from kernelwatch.suite import Failed
from kernelwatch.worker.commands.naming import hints_of, plain_series, read_site
from kernelwatch.worker.commands.process import Process
from kernelwatch.worker.commands.spec import Found, Spec, Survey
from kernelwatch.worker.live.timed import Site

_NOT_AGAIN = "made this timing in its first run and not in this one; a value in its name may differ from run to run"


class Script:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._process: Process | None = None
        self._at: Found | None = None
        """The timing at which it waits, if its first run had that too."""
        self._is_waiting = False
        self._passed: set[str] = set()
        self._visited: set[str] = set()
        """The series that it was led to. Two may lie at one timing."""
        self._arrivals: Counter[str] = Counter()

    def start(self) -> None:
        """It runs until it first needs the GPU or a timer."""
        self._process = self._process or Process(self._spec, True, self._spec.command.words)

    def go_to(self, wanted: Found, survey: Survey) -> None:
        """A script only goes forward, so one that has been there starts again."""
        name = wanted.series.name
        if wanted.is_part:
            wanted = survey.found[survey.found.index(wanted) - 1]
        if wanted.series.name in self._passed and (self._at is not wanted or name in self._visited):
            self.close()
        self._visited.add(name)
        self.start()
        assert self._process is not None
        while not self._is_waiting or self._at is not wanted:
            if self._is_waiting:
                # What the callable raises goes to the script, as in its first run.
                self._process.ask("resume", self._at.measured.values if self._at else [])
                self._is_waiting = False
            event = self._process.next_event()
            if event is None:
                raise self._process.failure(_NOT_AGAIN)
            if event[0] != "timing":
                self._process.answer("go")
            else:
                self._at, self._is_waiting = self._recognise(read_site(event[1]), survey), True

    def ask(self, *request: object) -> Any:
        assert self._process is not None
        status, answer, *trace = self._process.ask(*request)
        if status != "ok":
            raise Failed(answer, *trace)
        return answer

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process, self._at, self._is_waiting = None, None, False
        self._passed.clear()
        self._visited.clear()
        self._arrivals.clear()

    def _recognise(self, site: Site, survey: Survey) -> Found | None:
        name, hints = plain_series(site).name, hints_of(site)
        namesakes = [one for one in survey.found if one.namesakes == name]
        alike = [one for one in namesakes if all(hints.get(key) == value for key, value in one.hints.items())]
        # A hint may be state that depends on how often earlier callables ran. Then only the order tells.
        candidates = alike or namesakes[self._arrivals[name] :][:1]
        self._arrivals[name] += 1
        found = next((one for one in candidates if one.series.name not in self._passed), None)
        if found:
            self._passed.add(found.series.name)
        return found

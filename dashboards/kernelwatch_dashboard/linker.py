"""Links ES modules into one classic script, as a browser loads no module for a page that is opened from disk.

Each module keeps a scope of its own. Only named imports from relative paths are understood, and only `export` in front
of a function or a constant. Anything else is refused, and so is a cycle.
"""

import re
from pathlib import Path

_IMPORT = re.compile(r'^import \{([\w\s,]+)\} from "(\.\.?/[\w./]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|function|async function) (\w+))", re.MULTILINE)
_OTHER = re.compile(r"^\s*(?:import|export)\b.*", re.MULTILINE)


class LinkError(Exception):
    """A fault in the dashboard's own scripts."""


def link(entry: Path) -> str:
    """The script that runs `entry` after all that it imports."""
    linker = _Linker(entry.resolve().parent)
    linker.add(entry.resolve(), importers=())
    return "\n".join(['"use strict";', "{", "const $modules = {};", *linker.blocks, "}", ""])


class _Linker:
    def __init__(self, root: Path) -> None:
        self.blocks: list[str] = []
        self._root = root
        self._exports: dict[Path, list[str]] = {}

    def add(self, path: Path, importers: tuple[Path, ...]) -> None:
        if path in importers:
            raise LinkError("imports form a cycle: " + " → ".join(map(self._name, (*importers, path))))
        if path in self._exports:
            return
        source = path.read_text(encoding="utf-8")
        exports = _EXPORT.findall(source)
        body = _IMPORT.sub(lambda match: self._bind(match, (*importers, path)), _EXPORT.sub("", source))
        if other := _OTHER.search(body):
            raise LinkError(f"{self._name(path)}: cannot link `{other[0].strip()}`")
        self._exports[path] = exports
        self.blocks.append(f'{{\n{body}$modules["{self._name(path)}"] = {{ {", ".join(exports)} }};\n}}')

    def _bind(self, statement: re.Match[str], importers: tuple[Path, ...]) -> str:
        importer = importers[-1]
        path = (importer.parent / statement[2]).resolve()
        if not path.is_file():
            raise LinkError(f"{self._name(importer)} imports {statement[2]}, which does not exist")
        self.add(path, importers)
        names = [name.strip() for name in statement[1].split(",") if name.strip()]
        for name in names:
            if name not in self._exports[path]:
                raise LinkError(f"{self._name(importer)} imports {name}, which {self._name(path)} does not export")
        return f'const {{ {", ".join(names)} }} = $modules["{self._name(path)}"];'

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

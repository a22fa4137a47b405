"""What `pyproject.toml` asks for, in the standard tables and in those of uv, Poetry and pixi."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from kernelwatch.gate.packages.asks import Ask
from kernelwatch.gate.packages.other_tools import from_git, of_pixi, of_poetry, pixi_features, poetry_groups
from kernelwatch.gate.packages.pip_lines import PipReader, table_in

FOR_OTHER_WORK = re.compile(r"(?<![a-z])(docs?|lint)(?![a-z])")


def of_pyproject(reader: PipReader, like: Ask) -> list[Ask]:
    document = reader.project(reader.root)
    project, tools = table_in(document, "project"), table_in(document, "tool")
    uv, poetry, pixi = (table_in(tools, name) for name in ("uv", "poetry", "pixi"))
    lists = {"build": table_in(document, "build-system").get("requires")}
    lists |= {key: uv.get(key) for key in ("constraint-dependencies", "override-dependencies")}
    lists |= {"poetry": list(of_poetry(table_in(poetry, "dependencies"))), "pixi": list(of_pixi(pixi))}
    asks = reader.listed(project.get("dependencies"), replace(like, is_binding=True))
    extras = table_in(project, "optional-dependencies")
    for groups in (extras, table_in(document, "dependency-groups"), poetry_groups(poetry), pixi_features(pixi)):
        asks += of_groups(reader, groups, like)
    for name, listed in lists.items():
        asks += reader.listed(listed, replace(like, source=f"{like.source} ({name})"))
    return [one for ask in asks for one in _from_uv_source(reader, uv, ask)]


def of_groups(reader: PipReader, groups: Mapping[str, object], like: Ask) -> list[Ask]:
    """Lists of which an environment may have any, or none."""
    names = (name for name in groups if not FOR_OTHER_WORK.search(name))
    likes = {name: replace(like, source=f"{like.source} ({name})", family="extras") for name in names}
    return [ask for name, one in likes.items() for ask in reader.listed(groups[name], one)]


def _from_uv_source(reader: PipReader, uv: dict[str, Any], ask: Ask) -> list[Ask]:
    """As uv would take it. On the default index, its name may be somebody else's."""
    source = _uv_source(reader, uv, ask)
    if "path" in source or "workspace" in source:
        return []  # The project's own code.
    if address := from_git(ask.name, source) or ("url" in source and f"{ask.name} @ {source['url']}"):
        marker = ask.requirement.marker
        return reader.listed([f"{address} ; {marker}" if marker else address], ask)
    indexes = (one for one in uv.get("index", ()) if isinstance(one, dict) and "index" in source)
    url = next((one.get("url") for one in indexes if one.get("name") == source["index"]), None)
    indexed = replace(ask, options=("--index-url", str(url)))
    # Projects often name torch's index for the CPU here, and give their GPU machines another build.
    return [indexed if url and not indexed.build else ask]


def _uv_source(reader: PipReader, uv: dict[str, Any], ask: Ask) -> dict[str, Any]:
    """The first for this platform. Nothing tells which extras and groups were installed."""
    given = next((one for name, one in table_in(uv, "sources").items() if canonicalize_name(name) == ask.name), None)
    for source in given if isinstance(given, list) else [given]:
        if isinstance(source, dict) and source.keys().isdisjoint({"extra", "group"}):
            marked = reader.listed([f"any ; {source['marker']}"], ask) if "marker" in source else []
            if all(reader.inventory().applies(one.requirement) for one in marked):
                return source
    return {}

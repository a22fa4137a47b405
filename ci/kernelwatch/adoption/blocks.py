"""The parts of a workflow as lines of text, so that they keep their comments and their layout."""

from collections import Counter
from collections.abc import Iterable, Iterator

import yaml

from kernelwatch.adoption.merge import Lines


def blocks(lines: Lines, indent: int) -> list[Lines]:
    """One for each key or item at this indentation, with the comments above it and what is nested in it."""
    found: list[Lines] = []
    above: Lines = []
    for line in lines:
        depth = len(line) - len(line.lstrip())
        if not line.strip() or (_is_comment(line) and depth <= indent):
            above.append(line)
            continue
        if depth <= indent or not found:
            found.append([])
        found[-1] += [*above, line]
        above = []
    return [*found[:-1], joined(found[-1:]) + above] if lines else []


def by_key(lines: Lines, indent: int) -> dict[str, Lines]:
    found: dict[str, Lines] = {}
    for block in blocks(lines, indent):
        found.setdefault(heading(block)[-1].strip().partition(":")[0], []).extend(block)
    return found


def heading(block: Lines) -> Lines:
    """Up to the line with its key."""
    end = next((at for at, line in enumerate(block) if line.strip() and not _is_comment(line)), len(block))
    return block[: end + 1]


def body(block: Lines) -> Lines:
    return block[len(heading(block)) :]


def joined(parts: Iterable[Lines]) -> Lines:
    return [line for part in parts for line in part]


def repeated_keys(text: str) -> list[str]:
    """Those that one mapping has twice, which GitHub refuses. Empty if the text is not YAML."""
    try:
        return sorted(set(_repeated(yaml.compose(text))))
    except yaml.YAMLError:
        return []


def _repeated(node: yaml.Node | None) -> Iterator[str]:
    if isinstance(node, yaml.MappingNode):
        yield from (name for name, count in Counter(str(key.value) for key, _ in node.value).items() if count > 1)
        for _, value in node.value:
            yield from _repeated(value)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _repeated(item)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")

"""GitHub's Markdown. Other people's text goes in code spans, where it can neither link nor mention."""

import re
from collections.abc import Iterable, Sequence

from kernelwatch.report.text import printable

_WORD = re.compile(r"\S*[^\s.,;:]")
_PLAIN_WORD = re.compile(r"\(?(-?\d[\d.]*|[^\W_]+(['/][^\W_]+)*)\)?")


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """The first `left` columns are text, and the others figures."""
    rule = ["---" if place < left else "--:" for place in range(len(titles))]
    lines = ([cell.replace("|", "\\|") for cell in row] for row in (titles, rule, *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def fenced(text: str, language: str) -> str:
    fence = "`" * max(3, _longest_ticks(text) + 1)
    lines = printable(text.strip("\n"), keep="\n\t")
    return f"{fence}{language}\n{lines}\n{fence}"


def code(text: str) -> str:
    ticks = "`" * (_longest_ticks(text) + 1)
    space = " " if "`" in text or not text else ""
    return f"{ticks}{space}{printable(text)}{space}{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def prose(text: str) -> str:
    """A sentence in which any word that could be markup, a link or a mention is a code span."""
    return _WORD.sub(lambda word: word[0] if _PLAIN_WORD.fullmatch(word[0]) else code(word[0]), printable(text))

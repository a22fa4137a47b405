"""CMake's language: its commands, blocks and conditions."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

UNKNOWN = "\0"
"""Stands in a value for a part that reading alone cannot tell."""
_TOKEN = re.compile(
    r"""\#\[(?P<c>=*)\[.*?\](?P=c)\] | \#[^\n]*
      | \[(?P<b>=*)\[(?P<bracket>.*?)\](?P=b)\]
      | "(?P<quoted>(?:\\.|[^"\\])*)"
      | (?P<bare>[()] | (?:\\.|[^\s()\#"\\])(?:\\.|"[^"\n]*"|[^\s()\#"\\])*)""",
    re.VERBOSE | re.DOTALL,
)
_BLOCKS = ("if", "foreach", "while", "function", "macro")
_FALSE = re.compile(r"|0|OFF|NO|FALSE|N|IGNORE|(.*-)?NOTFOUND", re.IGNORECASE)
_TRUE = re.compile(r"[1-9]\d*|ON|YES|TRUE|Y", re.IGNORECASE)


@dataclass(frozen=True)
class Argument:
    text: str
    is_quoted: bool = False


@dataclass
class Call:
    name: str
    arguments: list[Argument]
    body: list["Call"] = field(default_factory=list)
    """Of a block. An `if` has its `elseif` and `else` in it."""


def parse(text: str) -> list[Call]:
    blocks: list[list[Call]] = [[]]
    for call in _calls(text):
        if call.name.startswith("end") and call.name[3:] in _BLOCKS:
            blocks = blocks[:-1] or blocks
            continue
        blocks[-1].append(call)
        if call.name in _BLOCKS:
            blocks.append(call.body)
    return blocks[0]


def _calls(text: str) -> Iterator[Call]:
    call, depth = Call("", []), 0
    for token in _TOKEN.finditer(text):
        bare = token["bare"]
        quoted = token["bracket"] if token["quoted"] is None else token["quoted"]
        if depth == 0:
            if bare == "(":
                depth = 1
            elif bare:
                call = Call(bare.lower(), [])
        elif bare == ")" and depth == 1:
            depth = 0
            yield call
        elif bare:
            depth += {"(": 1, ")": -1}.get(bare, 0)
            call.arguments.append(Argument(bare))
        elif quoted is not None:
            call.arguments.append(Argument(quoted, is_quoted=True))


def truth(value: str) -> bool | None:
    return None if UNKNOWN in value else not _FALSE.fullmatch(value)


@dataclass(frozen=True)
class Conditions:
    """Evaluates the arguments of an `if`. None is the answer where reading cannot tell."""

    variable: Callable[[str], str | None]
    """None for one that nothing has set."""
    fact: Callable[[str, str], bool | None]
    """Answers a test such as `TARGET name`."""

    def holds(self, words: list[Argument]) -> bool | None:
        for operator, decisive in (("OR", True), ("AND", False)):
            if len(parts := _split(words, operator)) > 1:
                answers = [self.holds(part) for part in parts]
                if decisive in answers:
                    return decisive
                return None if None in answers else not decisive
        match words:
            case []:
                return False
            case [Argument("NOT", False), *rest]:
                answer = self.holds(rest)
                return None if answer is None else not answer
            case [Argument("(", False), *inner, Argument(")", False)]:
                return self.holds(inner)
            case [word] if word.is_quoted or _TRUE.fullmatch(word.text) or _FALSE.fullmatch(word.text):
                return None if UNKNOWN in word.text else bool(_TRUE.fullmatch(word.text))
            case [word]:
                value = self.variable(word.text)
                return None if value is None else truth(value)
            case [test, operand]:
                return self.fact(test.text, operand.text)
            case [left, Argument("STREQUAL" | "EQUAL" | "MATCHES" as operator), right]:
                return self._compare(self._value(left), operator, self._value(right))
        return None

    def _value(self, word: Argument) -> str:
        value = None if word.is_quoted else self.variable(word.text)
        if value is not None:
            return value
        # By convention this is a variable's name, which something unread may have set.
        return UNKNOWN if not word.is_quoted and "_" in word.text and word.text.isupper() else word.text

    def _compare(self, left: str, operator: str, right: str) -> bool | None:
        if UNKNOWN in left + right:
            return None
        if operator != "MATCHES":
            return left == right
        pattern = regular_expression(right)
        return bool(pattern.search(left)) if pattern else None


def regular_expression(text: str) -> re.Pattern[str] | None:
    # A repeated group can take exponential time.
    if UNKNOWN in text or re.search(r"\)[*+{]", text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(text)
    except (re.error, OverflowError):
        return None


def _split(words: list[Argument], operator: str) -> list[list[Argument]]:
    """At each operator outside parentheses."""
    parts: list[list[Argument]] = [[]]
    depth = 0
    for word in words:
        depth += 0 if word.is_quoted else {"(": 1, ")": -1}.get(word.text, 0)
        if depth == 0 and word == Argument(operator):
            parts.append([])
        else:
            parts[-1].append(word)
    return parts

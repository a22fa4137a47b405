"""Keeps secrets out of what CI publishes. GitHub masks them in a job's log, but not in its files or in a comment."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from urllib.parse import quote

_CREDENTIALS = re.compile(
    r"(?<=://)[^\s/]{1,2000}(?=@)"  # A URL's user and password.
    r"|(?<=[?&])(?:[\w-]{0,30}(?i:token|key|signature|sig|credential|secret|password))=[^\s&'\"]+"
    r"|(?<=(?i:authorization): )(?i:basic|bearer|token) \S+"
    r"|\b(?:gh[pousr]_|github_pat_)\w{20,}"
)
# Whole words, unlike those in TOKENIZERS_PARALLELISM, MAX_TOKENS and GIT_AUTHOR_NAME.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)|CREDENTIALS?|(API|ACCESS|PRIVATE|LICENSE)_?KEYS?)(?![A-Z])"
    r"|^KERNELWATCH_LOGIN_",
    re.IGNORECASE,
)
_DOUBTFUL_NAME = re.compile(r"(KEY|PASS|AUTH|_PWD)(?![A-Z])", re.IGNORECASE)
"""As in `DB_PASS`, but also in `SORT_KEY`."""
_PUBLIC_NAME = re.compile(r"(GITHUB|RUNNER)_.*|BASE|BENCH|PLAN")
"""The runner's own variables, and those of the workflows."""
_LOGIN = re.compile(r"[\w.@-]+:(?P<token>[^\s/:]{8,})")
_SWITCHES = ("true", "false", "none", "null", "auto")
_SEPARATOR = re.compile(r"[-_./:;,=+\s]")
_WORD = re.compile(r"[A-Z]{0,15}\d{0,5}|[a-z]{0,15}([A-Z]{1,4}[a-z]{2,15}){0,4}\d{0,5}|\d{1,5}[A-Za-z]{1,5}")
"""Such as `CUDA12`, `bfloat16`, `FlashAttention` or `8B`."""
_PART = re.compile(r"\w{12,}")
"""What is left of a secret that a tool has cut short, as pytest does with a long argument."""
_SHORTEST_NAMED, _SHORTEST_OTHER = 4, 8

Mask = Callable[[str], str]


def without_credentials(text: str) -> str:
    """Masks those that can be told by their form."""
    return _CREDENTIALS.sub("***", text)


def without_secrets(text: str, variables: Mapping[str, str]) -> str:
    """Also names every variable with a long value in place of that value, even if it reads like words."""
    return _mask_of(variables, lambda name, value: _is_secret(name, value) or _may_be_secret(name, value), ())(text)


def secret_mask(variables: Mapping[str, str], kept: Collection[str] = ()) -> Mask:
    """Names a variable in place of its value if the name or the value looks like a secret's. `kept` texts stay."""
    return _mask_of(variables, _is_secret, kept)


def certain_secret_mask(variables: Mapping[str, str]) -> Mask:
    """Only long values under a secret's name, for text that must be alike on every machine."""

    def is_certain(name: str, value: str) -> bool:
        is_named = _SECRET_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and not _is_words(value))
        return bool(is_named) and len(value) >= _SHORTEST_OTHER and _is_secret(name, value)

    return _mask_of(variables, is_certain, ())


def _mask_of(variables: Mapping[str, str], is_hidden: Callable[[str, str], bool], kept: Collection[str]) -> Mask:
    shown = {
        spelling: f"${name}"
        for name, value in variables.items()
        for line in map(str.strip, value.splitlines())
        if is_hidden(name, line)
        for spelling in _spellings(line)
    }
    if not shown:
        return without_credentials
    shown |= {text: text for text in kept if any(secret in text for secret in shown)}
    # A short one also occurs by chance, as a part of a word.
    patterns = (
        re.escape(text) if len(text) >= _SHORTEST_OTHER else rf"(?<!\w){re.escape(text)}(?!\w)"
        for text in sorted(shown, key=len, reverse=True)
    )
    pattern = re.compile("|".join(patterns))
    named = {name: value for name, value in variables.items() if _SECRET_NAME.search(name) and is_hidden(name, value)}

    def masked_part(found: re.Match[str]) -> str:
        holder = next((name for name, value in named.items() if found[0] in value), None)
        is_kept = holder is None or _is_words(found[0]) or any(found[0] in text for text in kept)
        return found[0] if is_kept else f"${holder}"

    return lambda text: without_credentials(_PART.sub(masked_part, pattern.sub(lambda found: shown[found[0]], text)))


def _spellings(secret: str) -> Iterator[str]:
    """As an exception, a JSON document or an address quotes it. Of `USER:TOKEN`, also the token alone."""
    yield from (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(os.fsencode(secret), safe=""))
    if (login := _LOGIN.fullmatch(secret)) and not _is_words(login["token"]):
        yield from _spellings(login["token"])


def _is_secret(name: str, value: str) -> bool:
    if len(value) < _SHORTEST_NAMED or value.lower() in _SWITCHES or _is_path(value):
        return False
    if _SECRET_NAME.search(name):
        return True
    if _DOUBTFUL_NAME.search(name):
        return len(value) >= _SHORTEST_OTHER or not value.isalpha()
    return _may_be_secret(name, value) and not _is_words(value)


def _may_be_secret(name: str, value: str) -> bool:
    """A secret may be given under any name."""
    return len(value) >= _SHORTEST_OTHER and not _PUBLIC_NAME.fullmatch(name) and not os.path.exists(value)


def _is_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def _is_words(value: str) -> bool:
    return all(map(_WORD.fullmatch, _SEPARATOR.split(value)))

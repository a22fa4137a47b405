"""Addresses as a runner can use them: without ssh, and with a variable in place of any credential."""

import re
import shlex
from collections.abc import Iterable
from urllib.parse import urlsplit

from kernelwatch.gate.logins import LOGIN, login_variable
from kernelwatch.gate.repository import as_url

_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
_PUBLIC = ("download.pytorch.org", "files.pythonhosted.org")
_VARIABLE = re.compile(rf"(\$\{{{LOGIN.pattern}(?::\+\${LOGIN.pattern}@)?\}})")
# Some indexes have their token as a folder of the address.
_TOKEN_IN_PATH = re.compile(r"(?<=/)(?=[\w-]*\d)(?=[\w-]*[A-Za-z])(?:\w{16,}|[\w-]{32,})(?=/|$)")


def is_remote(address: str) -> bool:
    parts = urlsplit(_as_url(address))
    return bool(parts.hostname) and not parts.scheme.endswith("file") and not _LOOPBACK.fullmatch(str(parts.hostname))


def for_runners(address: str, is_index: bool = False) -> str:
    """The login is optional, as nothing here tells whether the address is private. A query may be a signature."""
    parts = urlsplit(_as_url(address))
    vcs, plus, scheme = parts.scheme.rpartition("+")
    host, variable = parts.netloc.rpartition("@")[2], login_variable(str(parts.hostname))
    if scheme == "ssh":
        scheme, host = "https", str(parts.hostname)
    login, path = f"${{{variable}:+${variable}@}}", parts.path
    if host in _PUBLIC:
        login = ""
    elif is_index and _TOKEN_IN_PATH.search(path):
        login, path = "", _TOKEN_IN_PATH.sub(f"${{{variable}}}", path)
    return f"{vcs}{plus}{scheme}://{login}{host}{path}" + (parts.fragment and f"#{parts.fragment}")


def has_query(address: str) -> bool:
    return bool(urlsplit(address).query)


def logins_in(script: str) -> dict[str, tuple[str, str]]:
    """Each variable that its addresses use, with their host and what it must hold."""
    found = {}
    for address in re.findall(r"https?://\S+", script):
        if use := _VARIABLE.search(address):
            host = str(urlsplit(_VARIABLE.sub("", address)).hostname)
            content = "USER:TOKEN" if use[0].endswith("@}") else "the token that its address holds"
            found[LOGIN.findall(use[0])[0]] = host, content
    return found


def shell_line(words: Iterable[str]) -> str:
    """Quoted so that the shell expands the logins and nothing else."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if not _VARIABLE.search(word):
        return shlex.quote(word)
    pieces = _VARIABLE.split(word)
    pieces[::2] = (re.sub(r'([\\"$`])', r"\\\1", piece) for piece in pieces[::2])
    return f'"{"".join(pieces)}"'


def _as_url(address: str) -> str:
    return "git+" + as_url(address[4:]) if address.startswith("git+") else as_url(address)

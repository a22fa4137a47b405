"""Names a script's timings, so that no two get one name and none is paired with another by mistake."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from kernelwatch.harnesses.names import benchmark_name, holds_index, module_name, numbering, pytest_series, series_of
from kernelwatch.redaction import certain_secret_mask
from kernelwatch.series import Series
from kernelwatch.worker.commands.spec import Found
from kernelwatch.worker.live.timed import Site

_ID = "id"


def read_site(told: object) -> Site:
    """With `$HF_TOKEN` in place of that secret, as a name is made of the script's variables and is published."""
    mask = certain_secret_mask(os.environ)

    def masked(value: object) -> object:
        if isinstance(value, dict):
            return {key: masked(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return list(map(masked, value))
        return mask(value) if isinstance(value, str) else value

    return msgspec.convert(masked(told), Site)


def plain_series(site: Site) -> Series:
    """Before it is told from its namesakes."""
    if not site.test:
        return series_of(benchmark_name(module_name(site.file), *site.parts), site.params)
    test = pytest_series(site.test, site.test_params)
    return _extended(replace(test, benchmark=benchmark_name(test.benchmark, *site.parts)), site.params)


def name_timings(timings: Sequence[tuple[Site, Found]]) -> list[Found]:
    groups: dict[str, list[int]] = {}
    for place, (site, _) in enumerate(timings):
        groups.setdefault(plain_series(site).name, []).append(place)
    named = {}
    for namesakes, places in groups.items():
        sites = [timings[place][0] for place in places]
        telling = _telling_hints(sites)
        chosen = [{name: hints_of(site).get(name) for name in telling} for site in sites]
        for place, hints, series in zip(places, chosen, _numbered(sites, chosen), strict=True):
            named[place] = replace(timings[place][1], series=series, namesakes=namesakes, hints=hints)
    return [named[place] for place in sorted(named)]


def hints_of(site: Site) -> dict[str, str]:
    case = site.test.partition("[")[2][:-1]
    return {_ID: repr(case), **site.hints} if site.test and not holds_index(case, site.test_params) else site.hints


def _telling_hints(sites: Sequence[Site]) -> list[str]:
    """Each that tells some more of the sites apart."""
    hints = [hints_of(site) for site in sites]
    telling: list[str] = []
    distinct = 1
    for name in dict.fromkeys(name for one in hints for name in one):
        count = len({tuple(one.get(key) for key in (*telling, name)) for one in hints})
        if count > distinct:
            telling, distinct = [*telling, name], count
    return telling


def _numbered(sites: Sequence[Site], chosen: Sequence[Mapping[str, str | None]]) -> list[Series]:
    """What nothing tells apart is numbered. The total is in the name: if a side makes one more, none is paired."""
    found = [_told_apart(site, hints) for site, hints in zip(sites, chosen, strict=True)]
    totals, seen = Counter(found), Counter[Series]()
    numbered = []
    for series in found:
        seen[series] += 1
        call = numbering(seen[series], totals[series]) if totals[series] > 1 else {}
        numbered.append(_extended(series, call))
    return numbered


def _told_apart(site: Site, hints: Mapping[str, str | None]) -> Series:
    if site.test and list(hints) == [_ID] and not (site.parts or site.params):
        return pytest_series(site.test, site.test_params, by_id=True)
    return _extended(plain_series(site), {name: text or "None" for name, text in hints.items()})


def _extended(series: Series, params: Mapping[str, str]) -> Series:
    names = list(series.param_names)
    for name in params:
        while name in names:
            name += "'"
        names.append(name)
    return replace(series, params=(*series.params, *params.values()), param_names=tuple(names))

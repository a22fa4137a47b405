"""The cost model of matmuls, and its times on each card. It is fitted to the first card's."""

from pathlib import Path

from drills.cost_model import times
from drills.cost_model.command import main
from drills.cost_model.fit import Model
from drills.cost_model.measure import Sample
from solder.matmul import cost

from . import spellings
from .problems import HELD_OUT, PROBLEMS

MODEL = Model(cost, ".*HANDICAP.*", {"_TEMPLATE_HANDICAP": 1, "_HANDICAP_WITHOUT_FUSION": 1}, pull=1e-3)


def tables() -> dict[str, times.Table]:
    found: dict[str, times.Table] = {}
    for path in sorted(Path(__file__).parent.glob("*.csv")):
        table = times.read(path, spellings)
        found[f"{path.stem}, fitted shapes"] = {one: table[one] for one in table if one not in HELD_OUT}
        found[f"{path.stem}, held-out shapes"] = {one: table[one] for one in table if one in HELD_OUT}
    return found


if __name__ == "__main__":
    main(__package__, MODEL, Sample(cheapest=6, others=3, shortlist=18), PROBLEMS, tables())

"""The cost model of matmuls with a prologue, and its times on an H100."""

from pathlib import Path

from drills.cost_model import times
from drills.cost_model.command import main
from drills.cost_model.fit import Model
from drills.cost_model.measure import Sample
from solder.matmul import prologue_cost

from . import spellings

MODEL = Model(
    prologue_cost,
    "_(HANDICAP.*|FEW_LINES|MASKING|FLOPS|LOOKUP_COST|LEAST_SAVING|REGISTER_FILE|MAX_REGISTERS|STORING_SHARE|CACHE_BYTES)",
    without_margins={"_LEAST_SAVING": 0, "_HANDICAP": 1, "_HANDICAP_WITH_MANY_LINES": 1},
    pull=2e-4,
)
FITTED, HELD_OUT = (Path(__file__).with_name(name) for name in ("fitted.csv", "held_out.csv"))

if __name__ == "__main__":
    tables = {path.name: times.read(path, spellings) for path in (FITTED, HELD_OUT)}
    problems = [problem for table in tables.values() for problem in table]
    main(__package__, MODEL, Sample(cheapest=5, others=5, shortlist=40), problems, tables)

"""The rule by which `Findings.levels` judges two results, against which the compare page is checked."""


def compare_levels(levels, series, base, head):
    """How a series' result at the commit `head` lies to that at `base`. None if there are too few results to tell."""
    own = levels[levels["series"] == series].sort_values("lasting")
    old, new = (own[(own["first"] <= commit) & (commit <= own["last"])] for commit in (base, head))
    if old.empty or new.empty:
        return None
    if new["floor"].iloc[0] > old["ceiling"].iloc[0]:
        return "higher"
    return "lower" if new["ceiling"].iloc[0] < old["floor"].iloc[0] else "same"

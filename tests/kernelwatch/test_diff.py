SUITE = """
    from kernelwatch.measure import Generated

    def preview(case, contender, arch):
        return [Generated(f"loop_{arch}", source) for source in toy.SOURCES[case.name.partition("_")[2]]]

    previewed = benchmark(inputs=lambda device: (), flops=lambda: 0, reference=lambda: 1, preview=preview)
"""


def test_diff_says_what_changed_in_the_generated_code(toy, cli):
    toy.start_real_pythons()
    cases = "".join(f"\n    @previewed\n    def track_{name}(): return 1" for name in ("same", "split", "lost", "new"))
    toy.declare("unseen", extra=SUITE + cases)
    toy.define("SOURCES = {'same': ['a'], 'split': ['b; c'], 'lost': ['d']}")
    toy.commit()
    toy.define("SOURCES = {'same': ['a'], 'split': ['b', 'c'], 'new': ['e']}")
    done = cli("diff", "HEAD", "--arch", "sm_80")
    assert done.returncode == 1
    assert done.stdout.splitlines()[-5:] == [
        "failed  suite.track_lost: KeyError: 'lost'",
        "changed suite.track_split: 1 kernel → 2",
        "added   suite.track_new: KeyError: 'new'",
        "No preview for 1 more.",
        "sm_80: 1 failed, 1 changed, 1 added, 1 same",
    ]
    for text in (done.stdout, (toy.root / ".kernelwatch/diff/diff.md").read_text()):
        assert "-b; c\n+b\n+# launch loop_sm_80\n+c\n" in text

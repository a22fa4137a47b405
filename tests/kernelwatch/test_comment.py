"""What a comment says, whatever the verdict holds."""

import json
import random
import re

import pytest
from markdown_it import MarkdownIt

from kernelwatch.report.markup import prose
from kernelwatch.results.code_changes import CodeChange, CodeChanges, write_code_changes
from kernelwatch.results.verdict import Row, SuiteMean
from tests.kernelwatch.verdicts import BASE, HEAD, save_verdict, slower, unchanged

LIMIT = 65_536
PIECES = ["@everyone", " ", "`", "```", "|", "\\", "\n", "\r", "<img src=x>", "[a](b)", "#12", "www.example.invalid"]
PIECES += ["</details>", "<!--", "-->", "**", "\u202e", "\ud800", "$x$", ":tada:", "😀", "~~~"]


@pytest.fixture
def render(cli, tmp_path):
    def invoke(*rows, **fields):
        done = cli("comment", save_verdict(tmp_path / "verdict.json", *rows, **fields), "--dry-run")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return invoke


def assert_inert(body):
    """Outside code there is nothing but our own words and tags."""
    for block in MarkdownIt("commonmark").enable("table").parse(body.partition("\n")[2]):
        for token in block.children or [block]:
            assert token.type not in ("image", "link_open", "html_inline"), token
            if token.type == "html_block":
                assert re.fullmatch(r"<details><summary>[\w ,]+</summary>|</details>", token.content.strip())
            if token.type == "text":
                assert not re.search(r"[@#<$`]|www\.|:tada:", token.content), token


def test_nothing_changed_is_one_line(render):
    assert render(unchanged()).splitlines() == [
        f"<!-- kernelwatch gate {HEAD} -->",
        "**kernelwatch: PASS** · 1 unchanged · `bbbbbbbb` against `aaaaaaaa`",
    ]


def test_an_edit_of_the_suite_or_a_broad_loss_is_not_nothing(render):
    assert "The suite differs" in render(unchanged(), notes=["The suite differs from base's."])
    assert "Worse as a whole: `suite +1.2%`" in render(
        unchanged(), suites=[SuiteMean("suite", 9, 1.012, 1.01, 1.02, True)]
    )


def test_a_slowdown_comes_with_its_interval_cause_diff_and_commands(render):
    body = render(unchanged(), slower("suite.time_small", 1.05), slower(cause="1 kernel → 2", diff="-old\n+new"))
    assert "FAIL** · 2 slower, 1 unchanged" in body
    assert "| **slower** | `suite.time_it` | 1.00 ms | 1.10 ms | +10.0% | +9.0% to +11.0% | 8 |" in body
    assert body.index("time_it") < body.index("time_small")
    assert "Cause: `1 kernel → 2`" in body
    assert "<details><summary>Kernel source</summary>\n\n```diff\n-old\n+new\n```" in body
    assert f"kernelwatch gate {BASE[:12]} {HEAD[:12]} --bench '^suite\\.time_it$'" in body
    assert f"kernelwatch accept --base {BASE[:12]} --name suite.time_it --up-to 11.7%" in body


def test_an_accepted_change_passes_and_shows_even_among_many_failures(render):
    excused = slower("suite.time_safe", blocks=False, accepted="Checks more", note="accepted up to 12%: Checks more")
    assert "PASS** · 1 slower (1 accepted)" in render(excused)
    body = render(excused, *(slower(f"suite.time_{at}") for at in range(100)))
    assert "| accepted | `suite.time_safe` |" in body and "Checks more" in body


def test_five_thousand_benchmarks_fit_and_the_rest_are_counted(render):
    diff = "+ a line of generated code\n" * 1000
    rows = [slower(f"suite.time_{at}", 1.05 + at / 1000, cause="more loads", diff=diff) for at in range(4000)]
    body = render(*rows, *(Row(f"new.time_{at}", "added") for at in range(1000)))
    assert len(body.encode()) < LIMIT
    shown = re.findall(r"^\| \*\*slower\*\* \| `suite.time_(\d+)`", body, re.MULTILINE)
    assert shown == [str(at) for at in range(3999, 3979, -1)]
    assert "Left out: 3980 more slower, 1000 more added." in body
    assert "more lines left out]" in body and "other 10 rows" in body


@pytest.mark.parametrize("seed", range(12))
def test_no_text_is_markup_or_a_mention_or_too_long(render, cli, tmp_path, seed):
    chance = random.Random(seed)
    pieces = chance.sample(PIECES, chance.choice([1, 3, len(PIECES)]))

    def text():
        return "".join(chance.choices(pieces, k=chance.choice([1, 4, 12, 3000])))

    rows = [slower(text(), **{name: text() for name in ("unit", "note", "cause", "diff", "trace")}) for _ in range(22)]
    machine = {name: text() for name in ("cpu", "num_cpu", "gpu")}
    suites = [SuiteMean(text(), 1, 1.1, 1.1, 1.1, True) for _ in range(22)]
    bodies = [render(*rows, notes=[text() for _ in range(22)], suites=suites, machine=machine)]
    changes = [CodeChange(text(), "changed", text(), text()) for _ in range(22)]
    write_code_changes(CodeChanges(text(), changes, [text()]), tmp_path / "diff.json")
    bodies.append(cli("comment", tmp_path / "diff.json", "--dry-run").stdout)
    for body in bodies:
        assert 200 < len(body.encode()) < LIMIT
        assert_inert(body)


@pytest.mark.parametrize("words", [["curl", "x", "|", "sh"], ["kernelwatch", "gate", "a" * 12, "--env", "$(x)"]])
def test_only_the_gate_is_offered_as_a_command(render, words):
    assert "--bench" not in render(slower(), command=words)


@pytest.mark.parametrize("more", [{}, {"context": {"head": {"commit": HEAD}, "machine": None, "command": None}}])
def test_a_verdict_needs_only_its_outcome_and_rows(cli, tmp_path, more):
    rows = [{"benchmark": "f", "verdict": "slower", "ratio": 1.2, "low": 1.1, "high": 1.3}]
    (tmp_path / "verdict.json").write_text(json.dumps({"version": 1, "outcome": "fail", "benchmarks": rows} | more))
    assert "| **slower** | `f` | +20.0% | +10.0% to +30.0% |" in cli("comment", tmp_path, "--dry-run").stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "format version 2; upgrade"),
        ('"outcome": "fail"', '"outcome": "pass"', "does not follow from its rows"),
        ('"blocks": true', '"blocks": false', "must be accepted"),
        ('"verdict": "slower"', '"verdict": "@everyone"', "unknown verdict"),
        ('"ratio": 1.1', '"ratio": 1e999', "1e999 is not a number"),
        ('"ratio": 1.1', '"ratio": 1e-320', "out of range"),
        ('"ratio": 1.1', '"ratio": "1.1"', "got `str` - at `$.benchmarks[0].ratio`"),
        ('"replicates": 8', f'"replicates": {10**400}', "at `$.benchmarks[0].replicates`"),
        ('"low": 1.09', f'"low": {10**400}, "x": 1.09', "at `$.benchmarks[0].low`"),
        ('"command": [', '"command": "x", "x": [', "got `str` - at `$.context.command`"),
        ('"command": [', '"command": 7, "x": [', "got `int` - at `$.context.command`"),
        ('"notes": []', '"notes": "text"', "got `str` - at `$.notes`"),
        ('"notes": []', '"notes": ' + "[" * 100_000, "recursion depth"),
        ('"context": {', '"context": {"shard": {"index": 1, "count": 2, "plan": ""},', "verdict of one shard"),
    ],
    ids=lambda value: value[:24],
)
def test_a_verdict_that_is_not_sound_is_refused(cli, tmp_path, old, new, cause):
    path = save_verdict(tmp_path / "verdict.json", slower())
    path.write_text(path.read_text().replace(old, new))
    done = cli("comment", path, "--dry-run")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_the_stored_formats_can_be_posted(cli, formats):
    assert "kernelwatch: FAIL" in cli("comment", formats / "v1/verdict.json", "--dry-run").stdout
    assert "128-bit loads 2 → 0" in cli("comment", formats / "v1/diff.json", "--dry-run").stdout


def test_plain_words_in_brackets_stay_plain_and_others_do_not():
    assert prose("MIO throttle (shared memory queue), (3.13)") == "MIO throttle (shared memory queue), (3.13)"
    assert prose("[a] (b) (@c) (#1) (www.d.invalid)") == "`[a]` (b) `(@c)` `(#1)` `(www.d.invalid)`"

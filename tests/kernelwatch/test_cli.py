import tomllib

import pytest

from kernelwatch.errors import one_line
from tests.kernelwatch.conftest import ROOT


def test_version_is_that_of_the_package(cli):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"kernelwatch {declared}\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gate", "no-such-branch"], "'no-such-branch' is not a commit"),
        (["gate", "HEAD", "HEAD~9"], "'HEAD~9' is not a commit"),
        (["gate", "--", "--output=x"], "'--output=x' is not a commit"),
        (["gate", "HEAD", "--bench", "("], "'(' is not a regular expression"),
        (["gate", "HEAD", "--fast"], "--fast"),
        (["gate", "HEAD", "--replicates", "1"], "--replicates"),
        (["gate", "HEAD", "--out", "asv.conf.json"], "asv.conf.json is a file"),
        (["gate", "HEAD", "--slowdown", "3"], 'written as "3%" or as 0.03'),
        (["gate", "HEAD", "--budget", "nan"], "--budget"),
        (["gate", "HEAD", "--shard", "0/2"], "with I from 1 to N"),
        (["gate", "HEAD", "--shard", "3/2"], "with I from 1 to N"),
        (["gate", "HEAD", "--config", "absent.json"], "cannot read absent.json: No such file"),
        (["diff", "HEAD", "--arch", "hopper"], "such as sm_90"),
        (["bisect", "HEAD", "HEAD"], "HEAD does not come before HEAD"),
        (["gate"], "Missing argument"),
        (["frobnicate"], "frobnicate"),
        (["judge", "absent.parquet"], "cannot read absent.parquet: No such file"),
        (["judge", "asv.conf.json"], "cannot read asv.conf.json"),
        (["judge", "src"], "cannot read src/samples.parquet"),
        (["judge", "other.csv"], "lack the column"),
        (["export", "--out", "all.csv"], "is not a folder of asv results"),
        (["export", "src", "--out", "all.csv"], "src holds no asv results"),
        (["show", "absent"], "absent is not a folder of asv results"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(toy, cli, arguments, cause):
    toy.write("other.csv", "a,b\n1,2\n")
    toy.commit()
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("config", "cause"),
    [("{", "cannot read"), ("[]", "cannot read"), ('{"source_dirs": ["../x"]}', "source_dirs"), (None, "no asv.conf")],
)
def test_a_bad_configuration_is_named(cli, tmp_path, monkeypatch, config, cause):
    monkeypatch.chdir(tmp_path)
    if config:
        (tmp_path / "asv.conf.json").write_text(config)
    done = cli("gate", "HEAD")
    assert done.returncode == 2
    assert cause in done.stderr


def write_samples(path, name, replicates):
    rows = [f"{name},{replicate},{side},0,1.0" for replicate in range(replicates) for side in ("base", "head")]
    path.write_text("\n".join(["benchmark,replicate,side,round,value", *rows]))


@pytest.mark.parametrize(("replicates", "status"), [(0, 2), (2, 2), (3, 0)])
def test_too_little_evidence_never_passes(cli, tmp_path, replicates, status):
    write_samples(tmp_path / "samples.csv", "NA", replicates)
    assert cli("judge", tmp_path / "samples.csv").returncode == status


def test_a_name_is_neither_markup_nor_a_control_code(cli, tmp_path):
    write_samples(tmp_path / "samples.csv", "[/red]:smile:\x1b[2J", 3)
    assert "[/red]:smile:\\x1b[2J" in cli("judge", tmp_path / "samples.csv").stdout


@pytest.mark.parametrize(
    ("message", "line"),
    [
        ("", "ValueError"),
        ("\nno luck\nmore detail", "ValueError: no luck"),
        (
            "backend raised:\nCompileError: no compiler\n\nadvice",
            "ValueError: backend raised: CompileError: no compiler",
        ),
    ],
)
def test_an_error_in_one_line_keeps_its_cause(message, line):
    assert one_line(ValueError(message)) == line

"""A secret that a build or a benchmark prints or raises is in no stored file, and other text stays as it is."""

import pytest

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.masking import masking_output
from kernelwatch.redaction import certain_secret_mask, secret_mask
from kernelwatch.results.samples_file import read_recording

SECRET = "hf_madeUp1234567890"
LEAK = "import os, subprocess; print(os.environ['HF_TOKEN']); subprocess.check_call(['false', os.environ['HF_TOKEN']])"


@pytest.fixture
def out(toy, monkeypatch, tmp_path):
    for name, value in {"HF_TOKEN": SECRET, "MODE": "track_cost", "TOKENIZERS_PARALLELISM": "false"}.items():
        monkeypatch.setenv(name, value)
        toy.env[name] = value
    toy.define("def cost(): return 1")
    toy.declare_plain("def track_cost(): return toy.cost()")
    toy.commit()
    return tmp_path / "out"


def files_with(text, folder):
    return {path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()}


def test_a_benchmarks_error_is_stored_without_its_secret(toy, cli, out):
    toy.define(f"def cost(): {LEAK}")
    assert cli("gate", "HEAD", "--out", out).returncode == 1
    assert not files_with(SECRET, out)
    assert {"verdict.json", "report.html", "head.log"} <= files_with("$HF_TOKEN", out)
    seen = read_recording(out / "samples.parquet").records["suite.track_cost"].sides["head"]
    assert "['false', '$HF_TOKEN']" in seen.message and "in track_cost" in seen.trace and SECRET not in seen.trace


def test_so_is_a_builds_error_and_the_command_that_repeats_the_run(toy, cli, out):
    toy.write("build.py", "")
    toy.commit()
    toy.write("build.py", LEAK)
    done = cli("gate", "HEAD", "--out", out, "--build", f"python build.py {SECRET}", "--", "true")
    assert done.returncode == 1 and not files_with(SECRET, out)
    assert {"verdict.json", "head.log"} <= files_with("$HF_TOKEN", out)


def test_a_message_is_not_cut_short_within_a_secret(toy, cli, out):
    toy.write("build.py", "")
    toy.commit()
    toy.write("build.py", "raise SystemExit(1)")
    done = cli("gate", "HEAD", "--out", out, "--build", f"python build.py {'x' * 170} {SECRET}", "--", "true")
    assert done.returncode == 1 and not files_with(SECRET[:8], out)


@pytest.mark.slow
def test_a_name_that_is_made_of_a_scripts_variables_holds_no_secret(bare_toy, cli, monkeypatch):
    script = """
        import os, time
        from torch.utils.benchmark import Timer

        def bench(model, token):
            print(token)
            Timer("time.sleep(0.001)", globals=dict(time=time)).timeit(3)

        for model, token in [("test", os.environ["HF_TOKEN"]), ("open", None)]:
            bench(model, token)
    """
    bare_toy.write("bench.py", script)
    bare_toy.commit()
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("PGPASSWORD", "test")
    done = cli("record", "--replicates", "1", "--", "python", "bench.py")
    assert done.returncode == 0 and not files_with(SECRET, bare_toy.root), done.stderr
    assert files_with("bench.bench('test', '$HF_TOKEN')", bare_toy.root / ".asv/results")


@pytest.mark.parametrize(
    ("name", "value", "is_masked"),
    [
        ("OPENAI_KEY", "sk-9fQ2xLm7Vb3ZpR8tYw1K", True),
        ("DB_PASSWORD", "CorrectHorse2024", True),
        ("PGPASSWORD", "test", False),
        ("BENCH_PASS", "backward", False),
        ("REVISION", "9fQ2xLm7Vb3ZpR8tYw1K", False),
    ],
)
def test_which_values_are_kept_out_of_names(name, value, is_masked):
    assert certain_secret_mask({name: value})(value) == (f"${name}" if is_masked else value)


def test_so_is_a_diff(toy, cli, out):
    toy.declare("double")
    toy.implement(double="pass")
    toy.commit()
    toy.define(LEAK)
    done = cli("diff", "HEAD", "--out", out)
    assert done.returncode == 1, done.stderr
    assert not files_with(SECRET, out) and "diff.json" in files_with("$HF_TOKEN", out)


def test_a_run_that_stops_masks_its_error_and_keeps_the_rest_of_its_log(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    with pytest.raises(KernelwatchError) as raised, masking_output(tmp_path):
        (tmp_path / "base.log").write_bytes(b"\xff\r\n50%\r" + SECRET.encode())
        raise KernelwatchError(f"no {SECRET}", f"in {SECRET}")
    assert (str(raised.value), raised.value.trace) == ("no $HF_TOKEN", "in $HF_TOKEN")
    assert (tmp_path / "base.log").read_bytes() == b"\xff\r\n50%\r$HF_TOKEN"


@pytest.mark.parametrize(
    ("name", "value", "text", "shown"),
    [
        ("PGPASSWORD", "test", "test, latest, test_a", "$PGPASSWORD, latest, test_a"),
        ("PGPASSWORD", "size", "a.time_b('size') sent size", "a.time_b('size') sent $PGPASSWORD"),
        ("A_TOKEN", "eyJ" + "a1B2" * 20, "t = 'eyJa1B2a1B2a1...B2a1B2a1B2a1B2'", "t = '$A_TOKEN...$A_TOKEN'"),
        ("COMMIT", "1a2b3c4d" * 5, "gate 1a2b3c4d1a2b", "gate 1a2b3c4d1a2b"),
        ("DB_PASS", "swordfish", "-pswordfish", "-p$DB_PASS"),
        ("HUB", "xK3vQ9zL2mWp", "%3DxK3vQ9zL2mWp", "%3D$HUB"),
        ("HUB", "qZxKvTwLmRpYsNbH", "qZxKvTwLmRpYsNbH", "$HUB"),
        ("HUB", "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a90", "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a90", "$HUB"),
        ("A_SECRET", "a\\b/c d", "['a\\\\b/c d'] a%5Cb%2Fc%20d", "['$A_SECRET'] $A_SECRET"),
        ("KERNELWATCH_LOGIN_A", "me:xK3vQ9zL2mWp", "me, xK3vQ9zL2mWp", "me, $KERNELWATCH_LOGIN_A"),
    ],
)
def test_a_secret_is_masked_in_each_spelling_but_not_in_a_word_or_a_name(name, value, text, shown):
    assert secret_mask({name: value}, ["a.time_b('size')"])(text) == shown


@pytest.mark.parametrize(
    "variable",
    [
        "TOKENIZERS_PARALLELISM=false",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=True",
        "MAX_TOKENS=4096",
        "SORT_KEY=time",
        "GIT_AUTHOR_NAME=Mark",
        "CONDA_DEFAULT_ENV=benchmarks",
        "DTYPE=bfloat16",
        "MODEL=org/Llama-3.1-8B-Instruct",
        "BACKEND=FlashAttention",
        "CUDA_VERSION=12.8.1.012",
        "SSH_AUTH_SOCK=/dev/null",
    ],
)
def test_an_ordinary_setting_is_not_masked(variable):
    name, value = variable.split("=")
    assert secret_mask({name: value})(f"with {value}") == f"with {value}"

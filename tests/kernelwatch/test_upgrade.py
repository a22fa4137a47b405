"""`init` in a repository that has the first release's workflows."""

import random
import shutil

import pytest
import yaml

from kernelwatch.adoption.job_merge import merge_workflow
from kernelwatch.adoption.merge import merge
from kernelwatch.adoption.upgrade import PATCH
from kernelwatch.adoption.workflows import DAILY, HISTORY, SETUP, first_version
from tests.kernelwatch.test_init import contents

GATE = ".github/workflows/kernelwatch-gate.yml"
NEW = "kernelwatch @ https://files.pythonhosted.org/kernelwatch-2.whl"


@pytest.fixture
def fresh(toy, cli, formats):
    """Leaves the first release's files in the toy, and returns today's workflows."""
    toy.git("checkout", "--quiet", "-b", "main")
    assert "earlier release" not in cli("init", "--install", NEW).stderr
    folder = toy.root / ".github/workflows"
    today = {path.name: path.read_text() for path in folder.iterdir()}
    shutil.rmtree(folder)
    shutil.copytree(formats / "v1/workflows", folder)
    (folder / "action.yml").replace(toy.root / SETUP)
    return today


@pytest.fixture
def upgrade(toy, cli, fresh):
    def invoke(install=NEW):
        toy.commit()
        before = contents(toy.root / ".github")
        done = cli("init", "--install", install)
        assert done.returncode == 0 and f"git apply {PATCH}" in done.stderr, done.stderr
        assert contents(toy.root / ".github") == before and toy.git("status", "--short") == ""
        toy.git("apply", PATCH)
        assert "earlier release" not in cli("init").stderr
        return done.stderr

    return invoke


def edit(toy, name, old, new):
    content = (toy.root / name).read_bytes()
    assert old.encode() in content
    (toy.root / name).write_bytes(content.replace(old.encode(), new.encode()))


def test_the_first_version_is_known_exactly(formats):
    for name, text in first_version("main").items():
        assert text == (formats / "v1/workflows" / name.rpartition("/")[2]).read_text()


@pytest.mark.parametrize(("start", "line_end", "end"), [("", "\n", "\n"), ("\ufeff", "\r\n", "")])
def test_unedited_files_become_todays_and_only_kernelwatch_is_upgraded(toy, fresh, upgrade, start, line_end, end):
    for path in [*(toy.root / ".github/workflows").iterdir(), toy.root / SETUP]:
        path.write_bytes(f"{start}{path.read_text().rstrip()}{end}".replace("\n", line_end).encode())
    setup = (toy.root / SETUP).read_text()
    assert "conflict" not in upgrade()
    assert {path.name: path.read_text() for path in (toy.root / ".github/workflows").iterdir()} == fresh
    old = "kernelwatch @ git+https://forge.invalid/kernelwatch.git@d4a27c6"
    assert (toy.root / SETUP).read_text() == setup.replace(old, NEW)


def test_the_usual_edits_are_kept_and_reach_the_new_jobs(toy, upgrade):
    for name in GATE, HISTORY:
        edit(toy, name, "[self-hosted, gpu]", "[self-hosted, h100]")
        edit(toy, name, "checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2", f"checkout@{'a' * 40} # v7")
    edit(toy, HISTORY, "permissions: {}\n", "permissions: {}\n\nenv:\n  MIRROR: ours\n")
    edit(toy, GATE, "shard: [1]", "shard: [1, 2, 3]")
    edit(toy, GATE, "timeout-minutes: 60", "timeout-minutes: 90")
    edit(toy, GATE, "      - run: nvidia-smi --list-gpus\n", "      - run: nvidia-smi --list-gpus\n      - run: df\n")
    edit(toy, HISTORY, '["main"]', '["main", "next"]')
    toy.write(HISTORY, (toy.root / HISTORY).read_text().partition("\n  pages:")[0])
    said = upgrade()
    assert "conflict" not in said
    gate, history = (yaml.safe_load((toy.root / name).read_text()) for name in (GATE, HISTORY))
    jobs = [*gate["jobs"].values(), *history["jobs"].values()]
    assert [job["runs-on"] for job in jobs if job["runs-on"] != "ubuntu-latest"] == [["self-hosted", "h100"]] * 3
    used = {step["uses"] for job in jobs for step in job["steps"] if "checkout" in step.get("uses", "")}
    assert used == {f"actions/checkout@{'a' * 40}"}
    timing = gate["jobs"]["gate"]
    assert timing["strategy"]["matrix"] == {"shard": [1, 2, 3]} and timing["steps"][1] == {"run": "df"}
    assert [step["timeout-minutes"] for step in timing["steps"] if step.get("name") == "Gate"] == [90]
    assert history[True]["push"] == {"branches": ["main", "next"]} and "pages" not in history["jobs"]
    assert (toy.root / DAILY).exists() and history["env"] == {"MIRROR": "ours"}


def jobs_in(toy, name):
    return yaml.safe_load((toy.root / name).read_text())["jobs"]


def test_a_new_job_is_prepared_like_the_one_that_it_was_split_from(toy, upgrade):
    gpu, setup = "    runs-on: [self-hosted, gpu]\n", "      - uses: ./.github/actions/kernelwatch\n"
    edit(toy, HISTORY, gpu, "    runs-on: h100\n    container:\n      image: cuda\n    env:\n      HF_HOME: /hf\n")
    edit(
        toy, HISTORY, "      - run: nvidia-smi --list-gpus\n", "      - run: nvidia-smi --list-gpus\n      - run: df\n"
    )
    edit(toy, HISTORY, "    name: Store the results\n", "    timeout-minutes: 9\n    name: Store the results\n")
    edit(toy, HISTORY, "\n  report:", "\n  # Ours.\n  tidy:\n    runs-on: small\n    steps: [{ run: ls }]\n\n  report:")
    for name in GATE, HISTORY:
        edit(toy, name, setup + "      - uses: actions/down", setup + "      - run: login\n      - uses: actions/down")
    edit(toy, GATE, setup + "      - run: kernelwatch ci", setup + "      - run: login\n      - run: kernelwatch ci")
    edit(toy, GATE, "    name: Judge\n", "    name: Ours\n    container: slim\n")
    said = upgrade()
    assert "then " not in said.partition("git apply")[2]
    jobs = jobs_in(toy, GATE) | jobs_in(toy, HISTORY)
    for job in jobs["measure"], jobs["confirm"]:
        assert (job["runs-on"], job["container"], job["env"]) == ("h100", {"image": "cuda"}, {"HF_HOME": "/hf"})
        assert job["steps"][1] == {"run": "df"}
    logging_in = {name for name, job in jobs.items() if {"run": "login"} in job["steps"]}
    assert logging_in == {"plan", "verdict", "backlog", "publish", "confirmed"}
    assert {name for name, job in jobs.items() if job.get("timeout-minutes") == 9} == {
        "backlog",
        "publish",
        "confirmed",
    }
    assert (jobs["plan"]["name"], jobs["plan"]["container"]) == ("Decide what to time", "slim") and "tidy" in jobs


def test_the_daily_start_has_the_users_schedule_and_runner(toy, upgrade):
    edit(toy, HISTORY, '- cron: "17 3 * * *"', '- cron: "0 22 * * 6"\n    - cron: "0 1 * * 2"')
    edit(toy, HISTORY, "ubuntu-latest", "small")
    assert "conflict" not in upgrade()
    daily, history = (yaml.safe_load((toy.root / name).read_text()) for name in (DAILY, HISTORY))
    assert daily[True] == {"schedule": [{"cron": "0 22 * * 6"}, {"cron": "0 1 * * 2"}]}
    assert daily["jobs"]["start"]["runs-on"] == "small" and list(history[True]) == ["push", "workflow_dispatch"]


def test_a_deleted_schedule_stays_deleted(toy, upgrade):
    edit(toy, HISTORY, '  schedule:\n    - cron: "17 3 * * *" # Takes up what an earlier run had no time for.\n', "")
    assert "conflict" not in upgrade() and not (toy.root / DAILY).exists()


def test_what_the_patch_cannot_settle_is_named(toy, upgrade):
    edit(toy, HISTORY, "\n  measure:", "\n  benchmark:")
    edit(toy, GATE, "fetch-depth: 0\n", "fetch-depth: 0\n          submodules: true\n")
    said = upgrade()
    assert f"to backlog, confirm, confirmed in {HISTORY}" in said and f"keep one `submodules` where {GATE}" in said


def test_an_edit_of_what_has_changed_is_marked_and_a_local_kernelwatch_is_not_pinned(toy, upgrade):
    edit(toy, GATE, "--merge-base", "--merge-base --strict")
    setup = (toy.root / SETUP).read_text()
    said = upgrade("kernelwatch @ file:///home/me/kernelwatch")
    assert f"1 conflict with your edits, at <<<<<<< in {GATE}" in said and f"make sure that {SETUP}" in said
    assert "--merge-base --strict" in (toy.root / GATE).read_text() and (toy.root / SETUP).read_text() == setup


@pytest.mark.parametrize("seed", range(5))
def test_no_line_of_a_users_is_lost(fresh, seed):
    chance = random.Random(seed)
    for name, text in first_version("main").items():
        old, new = text.splitlines(), fresh[name.rpartition("/")[2]].splitlines()
        assert merge(old, old, new) == (new, 0)
        for _ in range(20):
            users = list(old)
            for number in range(chance.randint(1, 6)):
                at = chance.randrange(len(users))
                users[at : at + chance.randint(0, 3)] = chance.choice([[], [f"{users[at]} own{number}"]])
            assert merge(old, users, old).conflicts == 0
            for way in merge, merge_workflow:
                merged = "\n".join(way(old, users, new).lines)
                assert [line for line in users if " own" in line and line.lstrip(" -") not in merged] == []

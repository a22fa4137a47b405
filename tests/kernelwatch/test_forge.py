"""Posting, against a mock that pages, limits, fails and hangs up."""

import pytest

from kernelwatch.forge import client
from tests.kernelwatch.mock_forge import BOT, TOKEN, Fault
from tests.kernelwatch.verdicts import HEAD, NEWER, save_verdict, slower, unchanged


@pytest.fixture
def post(cli, forge, tmp_path):
    forge.heads[1] = HEAD

    def invoke(row=None, head=HEAD, options=("--pr", 1)):
        done = cli("comment", save_verdict(tmp_path / "verdict.json", row or slower(), head=head), *options)
        assert TOKEN not in done.stdout + done.stderr
        return done

    return invoke


def test_one_comment_is_edited_in_place_and_only_when_it_differs(post, forge):
    said = [post(row).stderr.split()[-1] for row in (slower(), slower(), unchanged())]
    assert said == ["created", "unchanged", "updated"]
    assert [request.split()[0] for request in forge.writes] == ["POST", "PATCH"]
    assert "PASS" in forge.bodies()[0]


@pytest.mark.parametrize("login", [BOT, "somebody"])
def test_the_comment_is_found_by_marker_and_author_on_any_page(post, forge, login):
    forge.login, marked = login, f"<!-- kernelwatch gate {HEAD} -->\nold"
    for author, body in [("mimic", marked), (None, marked), (login, None), (login, f"> {marked}")]:
        forge.add_comment(author, body)
    for _ in range(70):
        forge.add_comment("reader", "Nice")
    ours, others = forge.add_comment(login, marked), [dict(one) for one in forge.comments[:-1]]
    assert post().returncode == 0
    assert "FAIL" in ours["body"] and forge.comments[:-1] == others


def test_the_pull_request_is_found_by_its_head(post, forge):
    forge.heads = {number: f"{number:040}" for number in range(1, 70)} | {70: HEAD}
    assert post(options=()).returncode == 0
    assert [one["number"] for one in forge.comments] == [70]
    assert f"has the head {NEWER}" in post(head=NEWER, options=()).stderr


def test_a_late_run_leaves_a_newer_heads_comment(post, forge):
    post()
    forge.heads[1] = NEWER
    post(unchanged(), head=NEWER)
    late = post()
    assert (late.returncode, late.stderr.split()[-1]) == (0, "outdated")
    assert [NEWER in body and "PASS" in body for body in forge.bodies()] == [True]


def test_a_run_that_is_overtaken_while_it_waits_looks_again(post, forge):
    def overtake():
        forge.heads[1], comment["body"] = NEWER, f"<!-- kernelwatch gate {NEWER} -->\nnewer"

    comment = forge.add_comment(BOT, f"<!-- kernelwatch gate {'0' * 40} -->\nolder")
    forge.faults.append(Fault("PATCH", 429, {"Retry-After": 300}, then=overtake))
    assert post().returncode == 0
    assert comment["body"].endswith("newer")


def test_a_verdict_on_githubs_trial_merge_counts_as_current(post, forge):
    post()
    post(unchanged(), head=forge.pull(1)["merge_commit_sha"])
    assert ["PASS" in body for body in forge.bodies()] == [True]


@pytest.mark.parametrize("status", [None, 502])
@pytest.mark.parametrize("takes_effect", [True, False])
def test_an_uncertain_reply_never_posts_twice(post, forge, status, takes_effect):
    forge.faults.append(Fault("POST", status, takes_effect=takes_effect))
    assert post().returncode == 0
    assert len(forge.comments) == 1 and len(forge.writes) == 2 - takes_effect


def test_two_comments_made_in_one_moment_become_one_with_the_newer_head(post, forge):
    forge.heads[1] = NEWER
    for commit in HEAD, NEWER:
        forge.add_comment(BOT, f"<!-- kernelwatch gate {commit} -->\nof {commit}")
    post()
    assert [(one["id"], one["body"][-40:]) for one in forge.comments] == [(1, NEWER)]


def test_an_app_learns_its_name_from_its_first_comment(post, forge):
    forge.login = "perf[bot]"
    post()
    post(unchanged())
    assert ["PASS" in body for body in forge.bodies()] == [True]
    post(options=("--pr", 1, "--author", "perf[bot]"))
    assert forge.writes[-1].startswith("PATCH") and len(forge.comments) == 1


@pytest.mark.parametrize("request_", ["GET .*comments", "POST"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ((403, {"Retry-After": 7}), [7, 7]),
        ((429, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1090}), [91, 91]),
        ((403, {"X-RateLimit-Remaining": 12}, "You have exceeded a secondary rate limit"), [60, 120]),
        ((503,), [1, 2]),
        ((None,), [1, 2]),
    ],
)
def test_it_waits_as_long_as_it_is_told(post, forge, monkeypatch, request_, fault, expected):
    monkeypatch.setattr(client.time, "time", lambda: 1000)
    forge.faults += [Fault(request_, *fault), Fault(request_, *fault)]
    assert post().returncode == 0
    assert (forge.waits, len(forge.comments)) == (expected, 1)


@pytest.mark.parametrize(
    ("faults", "cause", "waits"),
    [
        ([Fault("POST", 403, message="Resource not accessible")], "needs the permission `pull-requests: write`", 0),
        ([Fault("GET .*comments", 404)], "does not exist, or the token lacks", 0),
        ([Fault("POST", 422, message=f"No {TOKEN}")], "422 (No ***)", 0),
        ([Fault("POST", 429, {"Retry-After": 3600})], "try again in 60 minutes", 0),
        ([Fault("POST", 500)] * 6, "gave up after 6 attempts", 5),
        ([Fault("GET .*comments", 200)], "did not answer with a list", 0),
        ([Fault("POST", 301, {"Location": "/api/v3/repos/owner/name/issues/1/comments"})], "had no effect", 0),
    ],
)
def test_a_refusal_names_its_cause(post, forge, faults, cause, waits):
    forge.faults += faults
    done = post()
    assert (done.returncode, len(forge.waits), forge.comments) == (2, waits, [])
    assert cause in done.stderr


@pytest.mark.parametrize(("token", "cause"), [("", "no token"), ("s3cret", "wrong or has"), ("s3cret\nx", "a space")])
def test_a_bad_token_is_not_printed(post, monkeypatch, token, cause):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    done = post()
    assert done.returncode == 2 and cause in done.stderr and "s3cret" not in done.stderr


@pytest.mark.parametrize("option", [("--repo", "../user"), ("--head", "main"), ("--run-url", "javascript:x)")])
def test_a_bad_option_is_named_before_any_request(post, forge, option):
    done = post(options=("--pr", 1, *option))
    assert (done.returncode, forge.requests) == (2, []) and option[0] in done.stderr


def test_an_answer_of_another_shape_is_named(post, forge):
    forge.add_comment("reader", "Nice")
    forge.faults.append(Fault("GET .*/user", 200))
    done = post()
    assert done.returncode == 2 and "missing required field `login`" in done.stderr


def test_a_dry_run_sends_nothing_and_prints_what_would_be_sent(post, forge):
    printed = post(options=("--pr", 1, "--dry-run")).stdout
    assert forge.requests == []
    post()
    assert forge.bodies() == [printed.rstrip()]


@pytest.mark.parametrize(
    ("rules", "status"),
    [([], 2), ([{"type": "wait_timer"}], 2), ([{"type": "required_reviewers", "reviewers": [{"type": "User"}]}], 0)],
)
def test_an_environment_without_reviewers_approves_nothing(cli, forge, rules, status):
    forge.environments["gpu-approval"] = {"protection_rules": rules}
    assert cli("ci", "approved", "gpu-approval").returncode == status

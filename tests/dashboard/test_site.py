import http.client
import json
import shutil
import uuid
from xml.etree import ElementTree

import numpy as np
import pytest

from kernelwatch.analysis.findings import find_changes
from kernelwatch.errors import KernelwatchError
from kernelwatch.results.history import read_history
from kernelwatch_dashboard import chunks, folder
from kernelwatch_dashboard.folder import MANIFEST, Site
from kernelwatch_dashboard.serve import LOOPBACK, open_server
from tests.dashboard.lab import BROKEN, COMMITS, MARKED, MARKED_NAME, MARKUP, SLOWER, UPGRADE, new_lab
from tests.kernelwatch.test_changes import COUNT, commit, level, write

ATOM = {"": "http://www.w3.org/2005/Atom"}


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def feed(site, name="regressions.xml"):
    entries = ElementTree.parse(site / name).findall("entry", ATOM)
    return {entry.findtext("id", namespaces=ATOM): entry for entry in entries}


def write_site(root, **files):
    site = Site(root)
    for name, text in files.items():
        site.add_bytes(name, text.encode())
    site.save()


def test_the_feed_lists_each_slowdown_and_links_to_it(site, lab):
    entries = list(feed(site).values())
    titles = [entry.findtext("title", namespaces=ATOM) for entry in entries]
    assert [title.partition(" in ")[2] for title in titles] == [
        f"host.time_compile at {lab.short(UPGRADE)} (code+toolchain)",
        f"kernels.track_softmax('solder') at {lab.short(SLOWER)}",
        f"{MARKED_NAME}(=1+cmd|' /C calc'!A0) at {lab.short(MARKED)}",
        f"host.time_broken at {lab.short(BROKEN)} (failing)",
        f"host.time_guard at {lab.short(10)} (accepted)",
        f"host.time_launch at {lab.short(26)} (recovered)",
    ]
    assert entries[1].find("link", ATOM).get("href") == f"index.html#/changes?commit={lab.commits[SLOWER]}"
    assert f"Escape {MARKUP}" in "".join(entries[2].itertext())


def test_entries_keep_the_ids_of_the_first_release(site, lab):
    for index, source in (SLOWER, "code"), (UPGRADE, "toolchain"):
        name = ascii(("kernelwatch", f"lab {MARKUP}", lab.commits[index], "step", source))
        assert uuid.uuid5(uuid.NAMESPACE_URL, name).urn in feed(site)


def test_a_rebuild_gives_the_site_of_a_first_build_and_lists_nothing_twice(site, cli, tmp_path, monkeypatch):
    lab, out = new_lab(tmp_path / "lab", range(COMMITS - 1)), tmp_path / "site"
    monkeypatch.chdir(lab.root)
    assert cli("dashboard", "--out", out).returncode == 0
    listed, written = set(feed(out)), {name: (out / name).stat().st_mtime_ns for name in contents(out)}
    lab.measure(COMMITS - 1)
    assert cli("dashboard", "--out", out).returncode == 0
    assert contents(out) == contents(site)
    assert set(feed(out)) == listed
    kept = {name for name in contents(out) if (out / name).stat().st_mtime_ns == written.get(name)}
    assert {name.partition("/")[0] for name in kept} >= {"assets", "data"}


def test_the_feed_lists_a_drift_once_though_its_ends_move(cli, tmp_path):
    values, listed, ends = level() * np.exp(0.005 * (np.arange(COUNT) - 8).clip(0)), set(), set()
    for count in 24, 30, COUNT:
        results = write(tmp_path / "results", {"s.a": values}, hashes=list(map(commit, range(count))))
        assert cli("dashboard", results, "--out", tmp_path / "site").returncode == 0
        listed |= set(feed(tmp_path / "site"))
        (drift,) = find_changes(read_history(results, pytest.fail)).changes.itertuples()
        ends.add((drift.kind, drift.before, drift.commit_index))
    assert len(listed) == 1 and {kind for kind, *_ in ends} == {"drift"}
    assert len({before for _, before, _ in ends}) > 1


def test_broken_files_are_named_once_and_the_default_folder_is_ignored_by_git(cli, tmp_path, monkeypatch):
    lab = new_lab(tmp_path / "lab", range(3))
    details_file, result = lab.results / f"gpu-box/{lab.short(2)}-py3.11.details", lab.results / "gpu-box/cut.json"
    for path in details_file, result:
        path.write_text("{")
    monkeypatch.chdir(lab.root)
    done = cli("dashboard")
    assert done.returncode == 0
    assert [done.stderr.count(path.name) for path in (details_file, result)] == [1, 1]
    assert (lab.root / ".kernelwatch/dashboard/index.html").as_uri() in done.stderr
    assert (lab.root / ".kernelwatch/dashboard/.gitignore").read_text() == "*\n"


def test_only_the_dashboards_own_files_are_replaced_or_removed(tmp_path):
    write_site(tmp_path, page="one", old="old", edited="ours")
    (tmp_path / "CNAME").write_text("theirs")
    (tmp_path / "edited").write_text("theirs")
    write_site(tmp_path, page="two")
    assert contents(tmp_path) | {MANIFEST: b""} == {
        "page": b"two",
        "CNAME": b"theirs",
        "edited": b"theirs",
        MANIFEST: b"",
    }

    before = contents(tmp_path)
    with pytest.raises(KernelwatchError, match="CNAME is not as the dashboard wrote it"):
        write_site(tmp_path, page="three", CNAME="ours")
    assert contents(tmp_path) == before


def test_a_build_that_was_cut_short_can_be_run_again(tmp_path, monkeypatch):
    write_site(tmp_path, first="1", second="1")
    replacing = folder.replacing

    def interrupted(path):
        if path.name == "second":
            raise KeyboardInterrupt
        return replacing(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "replacing", interrupted)
        write_site(tmp_path, first="2", second="2")
    write_site(tmp_path, first="1", second="3")
    assert [(tmp_path / name).read_text() for name in ("first", "second")] == ["1", "3"]


def test_a_chunk_that_another_release_wrapped_differently_is_not_reused(tmp_path, monkeypatch):
    for script in b'older("%s")', b'newer("%s")':
        monkeypatch.setattr(chunks, "_SCRIPT", script)
        site = Site(tmp_path)
        chunks.add_chunk(site, {"code": []})
        site.save()
    assert [path.read_bytes()[:5] for path in tmp_path.glob("data/*")] == [b"newer"]


def test_a_site_of_version_1_is_taken_over(formats, tmp_path):
    shutil.copytree(formats / "v1/site", tmp_path, dirs_exist_ok=True)
    write_site(tmp_path, **{"index.html": "new"})
    assert contents(tmp_path).keys() == {"index.html", MANIFEST}
    assert (tmp_path / "index.html").read_text() == "new"


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"version": 2}, "format version 2; upgrade"),
        ([], "is not a dashboard's manifest"),
        ({"version": 1, "files": {"../notes": {"key": "", "digests": []}}}, "lies outside the site"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, manifest, cause):
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(KernelwatchError, match=cause):
        Site(tmp_path)


@pytest.mark.parametrize(("host", "status"), [("localhost", 200), (f"{LOOPBACK}:1", 200), ("rebound.invalid", 403)])
def test_the_preview_answers_only_to_this_machines_names(server, host, status):
    assert server.server_address[0] == LOOPBACK
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET", "/team%20pages/perf/", headers={"Host": host})
    assert connection.getresponse().status == status
    connection.close()


def test_a_port_in_use_is_named(server, site):
    with pytest.raises(KernelwatchError, match=f"cannot serve on port {server.server_port}"):
        open_server(site, server.server_port)

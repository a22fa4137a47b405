import threading
from contextlib import chdir

import pytest

from kernelwatch.cli.app import run
from kernelwatch_dashboard.serve import LOOPBACK, open_server
from tests.dashboard.lab import new_lab
from tests.dashboard.visitor import Visitor

SUB_PATH = "team pages/perf"


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    return new_lab(tmp_path_factory.mktemp("dashboard") / "lab")


@pytest.fixture(scope="session")
def site(lab):
    """The lab's dashboard. No test changes it."""
    folder = lab.root.parent / "www" / SUB_PATH
    with chdir(lab.root):
        assert run(["dashboard", "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="session")
def server(site):
    """Serves the folder two levels above the site."""
    with open_server(site.parents[1], 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def addresses(site, server):
    return {"disk": f"{site.as_uri()}/", "served": f"http://{LOOPBACK}:{server.server_port}/team%20pages/perf/"}


# Playwright holds the thread's event loop for as long as it runs, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def new_visitor(browser, addresses):
    visitors = []

    def start(origin="disk", **options):
        visitors.append(Visitor(browser, addresses.get(origin, origin), **options))
        return visitors[-1]

    yield start
    for visitor in visitors:
        visitor.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []


@pytest.fixture
def visitor(new_visitor):
    return new_visitor()


@pytest.fixture
def visit(new_visitor, cli, tmp_path):
    """Builds the site of some results, and gives a visitor to it."""

    def build(source, *arguments, **options):
        done = cli("dashboard", source, "--out", tmp_path / "site", *arguments)
        assert done.returncode == 0, done.stderr
        return new_visitor(f"{(tmp_path / 'site').as_uri()}/", **options)

    return build

"""Builds the site: its data, its figures, its feed and the page that shows them."""

from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelwatch.report.text import printable
from kernelwatch_dashboard.branch_pages import BranchPage
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.feed import feed_entries, feed_id, timestamp
from kernelwatch_dashboard.folder import Site, digest
from kernelwatch_dashboard.index import add_index
from kernelwatch_dashboard.linker import link

_PACKAGE = Path(__file__).parent
_STYLES = ("base.css", "content.css", "controls.css", "pages.css")


def build_site(branches: Iterable[DashboardData], pages: list[BranchPage], folder: Path) -> Path:
    """Returns the page to open. Each branch has its page in `pages`."""
    site = Site(folder)
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(value, keep="\n"),
    )
    plotly = metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    styles = b"\n".join((_PACKAGE / "styles" / name).read_bytes() for name in _STYLES)
    assets = {
        "plotly": _add_asset(site, "plotly.js", Path(str(plotly)).read_bytes()),
        "script": _add_asset(site, "dashboard.js", link(_PACKAGE / "scripts/app.js").encode()),
        "style": _add_asset(site, "dashboard.css", styles),
        "logo": _add_asset(site, "logo.svg", (_PACKAGE / "styles/logo.svg").read_bytes()),
    }
    fronts = {}
    for data, page in zip(branches, pages, strict=True):
        names = {"project": data.name, "page": page.page, "feed": page.feed, "branch": page.branch if pages[1:] else ""}
        fronts[page.feed] = templates.get_template("regressions.xml.jinja").render(
            names,
            id=feed_id(data, page),
            updated=timestamp(data.history.commits["date"].max()),
            entries=feed_entries(data, page),
        )
        index = add_index(site, data, page, pages)
        fronts[page.page] = templates.get_template("index.html.jinja").render(names | assets, index=index)
    # Last, so that a reader sees the old site until all of the new one is there.
    for name, text in fronts.items():
        site.add_bytes(name, text.encode())
    site.save()
    return folder / pages[0].page


def _add_asset(site: Site, name: str, content: bytes) -> str:
    """The name holds a hash of the content, so that no browser uses a stale copy."""
    stem, suffix = name.split(".")
    path = f"assets/{stem}-{digest(content)[:8]}.{suffix}"
    site.add_bytes(path, content)
    return path

"""Builds the site: its data, its figures, its feed and the page that shows them."""

from importlib import metadata
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelwatch.report.text import printable
from kernelwatch_dashboard.data import DashboardData
from kernelwatch_dashboard.feed import feed_entries, feed_id, timestamp
from kernelwatch_dashboard.folder import Site, digest
from kernelwatch_dashboard.index import add_index
from kernelwatch_dashboard.linker import link

PAGE, FEED = "index.html", "regressions.xml"
_PACKAGE = Path(__file__).parent
_STYLES = ("base.css", "content.css", "controls.css", "pages.css")


def build_site(data: DashboardData, folder: Path, arguments: list[str]) -> Path:
    """Returns the page to open."""
    site = Site(folder)
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(value, keep="\n"),
    )
    plotly = metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    page = templates.get_template("index.html.jinja").render(
        project=data.name,
        index=add_index(site, data, arguments),
        plotly=_add_asset(site, "plotly.js", Path(str(plotly)).read_bytes()),
        script=_add_asset(site, "dashboard.js", link(_PACKAGE / "scripts/app.js").encode()),
        style=_add_asset(
            site, "dashboard.css", b"\n".join((_PACKAGE / "styles" / name).read_bytes() for name in _STYLES)
        ),
        logo=_add_asset(site, "logo.svg", (_PACKAGE / "styles/logo.svg").read_bytes()),
    )
    feed = templates.get_template("regressions.xml.jinja").render(
        project=data.name,
        id=feed_id(data.name),
        updated=timestamp(data.history.commits["date"].max()),
        entries=feed_entries(data),
    )
    site.add_bytes(FEED, feed.encode())
    # Last, so that a reader sees the old site until all of the new one is there.
    site.add_bytes(PAGE, page.encode())
    site.save()
    return folder / PAGE


def _add_asset(site: Site, name: str, content: bytes) -> str:
    """The name holds a hash of the content, so that no browser uses a stale copy."""
    stem, suffix = name.split(".")
    path = f"assets/{stem}-{digest(content)[:8]}.{suffix}"
    site.add_bytes(path, content)
    return path

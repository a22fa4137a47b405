"""Builds the site: its data, its figures, its feed and the page that shows them."""

from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelwatch.errors import KernelwatchError
from kernelwatch.report.text import printable
from kernelwatch_dashboard.feed import feed_entries, feed_id, timestamp
from kernelwatch_dashboard.figures import add_figures
from kernelwatch_dashboard.folder import Site, digest
from kernelwatch_dashboard.index import add_data
from kernelwatch_dashboard.study import Study

PAGE, FEED = "index.html", "regressions.xml"
_PACKAGE = Path(__file__).parent


def build_site(study: Study, folder: Path) -> Path:
    """Returns the page to open."""
    site = Site(folder)
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(value, keep="\n"),
    )
    page = templates.get_template("index.html.jinja").render(
        project=study.name,
        index=add_data(site, study, add_figures(site, study)),
        plotly=_add_asset(site, "plotly.js", [_plotly_script()]),
        script=_add_asset(site, "dashboard.js", sorted(_PACKAGE.glob("scripts/**/*.js"))),
        style=_add_asset(site, "dashboard.css", sorted(_PACKAGE.glob("styles/*.css"))),
        logo=_add_asset(site, "logo.svg", [_PACKAGE / "styles/logo.svg"]),
    )
    feed = templates.get_template("regressions.xml.jinja").render(
        project=study.name,
        id=feed_id(study.name),
        updated=timestamp(study.history.commits["date"].max()),
        entries=feed_entries(study),
    )
    site.add_bytes(FEED, feed.encode())
    # Last, so that a reader sees the old site until all of the new one is there.
    site.add_bytes(PAGE, page.encode())
    site.save()
    return folder / PAGE


def _add_asset(site: Site, name: str, sources: list[Path]) -> str:
    """Its name follows from its content, so no browser keeps an old one."""
    content = b"\n".join(source.read_bytes() for source in sources)
    stem, suffix = name.split(".")
    path = f"assets/{stem}-{digest(content)[:8]}.{suffix}"
    site.add_bytes(path, content)
    return path


def _plotly_script() -> Path:
    package = find_spec("plotly")
    if not (package and package.origin):
        raise KernelwatchError("the dashboard's charts need the Python package plotly, which is not installed")
    return Path(package.origin).with_name("package_data") / "plotly.min.js"

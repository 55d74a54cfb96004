"""What every page is made of, and the templates that render it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jinja2 import Environment, PackageLoader, Template

from tailmean._report.bars import Bars
from tailmean._report.figures import Picture
from tailmean._report.table import Table


@dataclass
class Section:
    title: str
    reading: str
    """How to read it."""
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    charts: list[Bars] = field(default_factory=list)


def render(name: str, about: str, answer: Sequence[str], sections: Sequence[Section]) -> str:
    """`answer` opens the page, with its first line as the heading. Empty sections go."""
    sections = [s for s in sections if s.tables or s.pictures or s.steps or s.charts]
    return _template("page.html").render(name=name, about=about, answer=answer, sections=sections)


def render_tables(tables: Sequence[Table]) -> str:
    """For a notebook, which has styles of its own."""
    return _template("tables.html").render(tables=tables)


def _template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader("tailmean._report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(name)

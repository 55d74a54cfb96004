"""What every page is made of, and the one template that renders them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jinja2 import Environment, PackageLoader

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


def render(name: str, about: str, answer: Sequence[str], sections: Sequence[Section]) -> str:
    """`answer` opens the page, with its first line as the heading."""
    templates = Environment(
        loader=PackageLoader("tailmean._report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        name=name, about=about, answer=answer, sections=sections
    )

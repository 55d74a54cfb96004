"""Tables as Markdown, LaTeX and CSV. Whatever a name holds, it stays text."""

import io
from collections.abc import Callable, Sequence

from tailmean._core.text import markdown_text, spreadsheet_safe, write_row
from tailmean._report.table import Table

_LATEX_MARK = "% Written by tailmean"
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # After a line break, a bracket would open its optional argument.
        "*": "{*}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        "–": "--",
        "\n": " ",
    }
)


def markdown(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        lines = [" | ".join(map(markdown_text, row)) for row in (table.header, *table.rows)]
        lines.insert(1, " | ".join(["---", *["---:"] * (len(table.header) - 1)]))
        body = "\n".join(f"| {line} |" for line in lines)
        parts += [f"**{markdown_text(table.title)}**", body, markdown_text(table.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(tables: Sequence[Table]) -> str:
    parts = [_LATEX_MARK]
    for table in tables:
        header, *rows = (
            " & ".join(text.translate(_LATEX) for text in row) + r" \\"
            for row in (table.header, *table.rows)
        )
        caption = f"{table.title}. {table.note}".strip().translate(_LATEX)
        parts += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\hline",
            header,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(parts) + "\n"


def comma_separated(tables: Sequence[Table]) -> str:
    """A mean and its error get a column each, so that both are numbers."""
    text = io.StringIO()
    for number, table in enumerate(tables):
        columns: list[Sequence[str]] = []
        for i, (name, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
            # The first column holds names, which may have any sign in them.
            if i > 0 and any(" ± " in cell for cell in cells):
                parts = [cell.partition(" ± ") for cell in cells]
                columns.append([name, *(mean for mean, _, _ in parts)])
                columns.append([f"{name} stderr", *(error for _, _, error in parts)])
            else:
                columns.append([name, *cells])
        if number > 0:
            write_row(text, [])
        for line in zip(*columns, strict=True):
            write_row(text, [spreadsheet_safe("" if cell == "–" else cell) for cell in line])
    return text.getvalue()


RENDERERS: dict[str, Callable[[Sequence[Table]], str]] = {
    "md": markdown,
    "latex": latex,
    "csv": comma_separated,
}
MARKS = {
    "md": rb"\A\*\*((Accuracy|Mean AUROC) \(%\) on |Dataset: .*, model selection method: )",
    "latex": rb"\A" + _LATEX_MARK.encode(),
    "csv": rb"\A(method(,n,|,validation\n|\n)|Algorithm,.*,Avg\n)",
}
"""Patterns for the start of an earlier report, of a run of ours or of DomainBed's."""

"""A report as HTML. All that comes from the model passes through `escape`."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files

from supple._report import graph
from supple._report.parts import Data, Section
from supple._report.sections import sections
from supple._text import printable

_LEGEND = (
    "<p>Steps run from top to bottom, and a line carries each result to the steps that read it. "
    "A step that completes a node shows that node's result, in the model's own layout.</p>"
    '<p><span class="port">●</span> input or output <span class="heavy">●</span> product or '
    'convolution <span class="light">●</span> other kernel <span class="control">●</span> '
    "control flow</p>"
)


def whole_page(report: Data, title: str) -> str:
    parts = list(sections(report, full=True))
    links = [*(section.title for section in parts), "Graph"]
    index = "".join(f'<a href="#{_anchor(link)}">{link}</a>' for link in links)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">\n"
        f"<title>{_text(title)}</title>{_style()}</head>\n"
        f'<body class="supple page"><h1>{_text(title)}</h1><nav>{index}</nav>\n{_tables(parts)}\n'
        f'<section id="graph"><h2>Graph</h2>{_graph(report)}</section></body></html>\n'
    )


def fragment(report: Data, title: str) -> str:
    """For a notebook: the brief report, with the full one and the graph folded away."""
    brief, full = (_tables(sections(report, is_full)) for is_full in (False, True))
    return (
        f'{_style()}<div class="supple"><h1>{_text(title)}</h1>{brief}'
        f"<details><summary><b>In full</b></summary>{full}</details>"
        f"<details><summary><b>Graph</b></summary>{_graph(report)}</details></div>"
    )


def tables_only(parts: Iterable[Section]) -> str:
    return f'{_style()}<div class="supple">{_tables(parts)}</div>'


def _style() -> str:
    return f"<style>\n{files(__package__).joinpath('page.css').read_text()}</style>"


def _text(text: str) -> str:
    return escape(printable(text))


def _anchor(title: str) -> str:
    return escape(title.lower().replace(" ", "-"))


def _graph(report: Data) -> str:
    names = "".join(
        f"<tr><td><code>{_text(name)}</code></td><td><code>{_text(formula)}</code></td></tr>"
        for name, formula in report["abbreviations"].items()
    )
    glossary = f"<details><summary>All abbreviations</summary><table>{names}</table></details>"
    return f'{_LEGEND}{glossary * bool(names)}<div class="graph">{graph.render(report)}</div>'


def _tables(parts: Iterable[Section]) -> str:
    return "\n".join(
        f'<section id="{_anchor(part.title)}"><h2>{_text(part.title)}</h2>'
        f"{_paragraphs(part.notes)}{_table(part)}{_paragraphs(part.footnotes)}</section>"
        for part in parts
    )


def _paragraphs(notes: Iterable[str]) -> str:
    return "".join(f"<p>{_text(note)}</p>" for note in notes)


def _table(section: Section) -> str:
    def cell(column: int, text: str) -> str:
        content = f"<code>{_text(text)}</code>" if column in section.code else _text(text)
        return f"<td>{content}</td>"

    header = "".join(f"<th>{_text(title)}</th>" for title in section.header) * any(section.header)
    rows = ["".join(cell(*entry) for entry in enumerate(row)) for row in section.rows]
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in [header, *rows])}</table>" * bool(rows)

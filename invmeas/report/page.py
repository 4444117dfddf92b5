"""Self-contained HTML. Every function here escapes the text that it is given."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from invmeas.report.canvas import Picture

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #20262c; max-width: 1040px;
       margin: 2em auto; padding: 0 1.2em; background: white }
h1 { font-size: 1.6em; margin-bottom: .6em; overflow-wrap: anywhere }
h2 { font-size: 1.1em; margin: 1.8em 0 .4em; border-bottom: 1px solid #dde1e5 }
img { max-width: 100% }
ul { padding-left: 1.2em; margin: .4em 0 }
pre { background: #f4f6f8; padding: .8em 1em; border-radius: 4px; white-space: pre-wrap }
.passed, .failed, .doubt, .inconclusive {
  padding: .7em 1em; margin: .6em 0; border-left: 4px solid }
.passed { background: #ebf7ee; border-color: #2c8a4b }
.failed { background: #fdeeee; border-color: #c53030; font-weight: 600 }
.doubt, .inconclusive { background: #fff8e5; border-color: #d69e2e }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25em 1.4em .25em 0; border-bottom: 1px solid #eceff1 }
th { color: #59626b }
"""


def document(title: str, parts: Iterable[str]) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{STYLE}</style>\n<h1>{escape(title)}</h1>\n"
        + "\n".join(parts)
        + "\n</html>\n"
    )


def element(tag: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"


def bullets(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(element('li', line) for line in lines)}</ul>"


def image(picture: Picture, description: str) -> str:
    data = base64.b64encode(picture.png()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], links: Sequence[str] = ()) -> str:
    """`links` are relative addresses for the rows' first cells, or empty strings."""
    lines = ["".join(element("th", name) for name in header)]
    for index, row in enumerate(rows):
        cells = [escape(cell_text(value)) for value in row]
        if links and links[index]:
            cells[0] = f'<a href="./{escape(links[index])}">{cells[0]}</a>'
        lines.append("".join(f"<td>{cell}</td>" for cell in cells))
    return '<div class="scroll"><table>\n<tr>' + "</tr>\n<tr>".join(lines) + "</tr>\n</table></div>"


def cell_text(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

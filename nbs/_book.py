"""What the site and the reference pages need besides nbdev and Quarto."""

import ast
import inspect
import re
from functools import cache, cached_property
from html import escape
from pathlib import Path

from fastcore.docments import ShowDocRenderer, docments, docstring
from fastcore.nbio import read_nb
from IPython.display import Markdown
from nbdev.frontmatter import FrontmatterProc

PYTHON_REFERENCE = "reference/08_python.ipynb"


class KeepOpening(FrontmatterProc):
    "nbdev's reader of titles, which would drop the prose that shares their cell."

    def cell(self, cell):
        if cell.idx_ == 0:
            title, description, *prose = cell.source.split("\n\n")
            cell.source = f"{title}\n\n{description}"
            super().cell(cell)
            cell.source = "\n\n".join(prose) or None


def show_source(cell):
    "An nbdev processor that keeps exported code on the page, where nbdev would drop it."
    if cell.cell_type != "code":
        return
    if "default_exp" in cell.directives_:
        del cell["source"]
    elif "export" in cell.directives_:
        options = ["classes: exported"]
        if all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in cell.parsed_()):
            options += ["code-fold: true", "code-summary: Imports"]
        cell.source = "".join(f"#| {option}\n" for option in options) + cell.source


def opening_table(notebook):
    "The table that opens `notebook`, with its links made to work from nbs/reference/."
    opening = read_nb(Path(__file__).parent / notebook).cells[0].source
    table = re.search(r"(^\|.*\n?)+", opening, re.MULTILINE)[0]
    return re.sub(r"\]\((?!https:)", f"]({Path('..', notebook).parent.as_posix()}/", table)


def inline_html(cell):
    "An nbdev processor that passes HTML outputs as Markdown. Otherwise Quarto loads jQuery from an outside host."
    for output in cell.get("outputs", []):
        if html := "".join(output.get("data", {}).get("text/html", "")):
            html = re.sub(r"<td>(NaN|&lt;NA&gt;)</td>", "<td>&ndash;</td>", html)
            if alt := re.search(r'^#\| fig-alt: "(.*)"', cell.get("source") or "", re.MULTILINE):
                html = html.replace("<video ", f'<video aria-label="{escape(alt[1])}" ')
                html = html.replace('alt="A still picture"', f'alt="{escape(alt[1])}"')
            output["data"] = {"text/markdown": f"```{{=html}}\n{html}\n```"}


def documented_names():
    "The names that have a heading in the Python reference."
    cells = read_nb(Path(__file__).parent / PYTHON_REFERENCE).cells
    return re.findall(r"^#+ `([\w.]+)`$", "\n".join(cell.source for cell in cells), re.MULTILINE)


@cache
def _anchors():
    "Each of those headings, under the ways in which prose writes its name."
    names = documented_names()
    # A plain word such as `run` or `fit` may mean something else.
    short = {name.partition(".")[2]: name for name in names if re.search(r"\..*[A-Z_]", name)}
    return {written: name.lower() for written, name in (short | {name: name for name in names}).items()}


def link_names(cell):
    "An nbdev processor that links public names in prose to the Python reference."

    def link(match):
        anchor = _anchors().get(match["name"])
        return f"[{match[0]}](/{PYTHON_REFERENCE}#{anchor})" if anchor else match[0]

    if cell.cell_type == "markdown" and cell.get("source"):
        # Code blocks, headings and links are matched only to be passed over.
        pattern = r"(?s:```.*?```)|^#.*|\[[^]\n]*\]\(|`(?P<name>[\w.]+)(\([^`]*\))?`|`[^`]*`"
        cell.source = re.sub(pattern, link, cell.source, flags=re.MULTILINE)


def _table(heading, lines):
    if missing := [name for name, line in lines.items() if not line]:
        raise ValueError(f"Describe {', '.join(missing)} in the source, with a comment or a docstring.")
    rows = "".join(f"| `{name}` | {' '.join(line.split())} |\n" for name, line in lines.items())
    return f"| {heading} | Meaning |\n|---|---------|\n{rows}" * bool(rows)


def attributes(kind, names):
    "A table of a class's fields and properties, from their comments and docstrings."
    lines = dict(docments(kind))
    for name in set(names.split()) - set(lines):
        member = getattr(kind, name)
        lines[name] = docstring(member.func if isinstance(member, cached_property) else member)
    return Markdown(_table("Attribute", {name: lines[name] for name in names.split()}))


class Entry(ShowDocRenderer):
    "For `show_doc`: what a function does, its signature, and a line for each argument, which none may lack."

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        lines = docments(self.sym, args_kwargs=True)
        shown = [argument for argument in self.sig.parameters.values() if argument.name != "self"]
        signature = inspect.Signature([argument.replace(annotation=argument.empty) for argument in shown])
        returned = re.sub(r"[\w.]+\.|'", "", inspect.formatannotation(self.sig.return_annotation))
        ending = f" -> {returned.replace('~AnyModel', 'Model')}" * self.isfunc
        parts = [
            self.docs,
            f"```python\n{self.nm}{signature}{ending}\n```",
            _table("Argument", {argument.name: lines[argument.name] for argument in shown}),
            lines["return"] and f"Returns: {lines['return']}",
        ]
        self.text = "\n\n".join(filter(None, parts))

    def _repr_markdown_(self):
        return self.text

    def __repr__(self):
        return self.nm

"""A model as a notebook displays it. No matplotlib."""

import re
from typing import Any

from invmeas.analysis.physical import Physical
from invmeas.errors import InputError

DIGITS = 4
PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)?")


def equation_lines(model: Physical) -> list[str]:
    """The model's formulas, or no lines if it has none."""
    try:
        return model.equations().splitlines()
    except InputError:
        return []


def latex(model: Physical) -> str | None:
    """The drift as displayed equations, or None if it has no formulas."""
    import sympy  # slow to import

    try:
        sides = model.to_sympy()
    except InputError:
        return None
    names = (*model.names, *model.members[0].sde.layout.drivers)
    words = {
        sympy.Symbol(name): rf"\text{{{re.sub(r'[^A-Za-z0-9]+', ' ', name).strip()}}}"
        for name in names
        if not PLAIN_NAME.fullmatch(name)
    }

    def written(expression: Any) -> str:
        rounded = {x: sympy.Float(x, DIGITS) for x in expression.atoms(sympy.Float)}
        return sympy.latex(expression.xreplace(rounded), symbol_names=words)

    clock = "t" if model.clocked else "s"
    rows = [
        rf"\frac{{d{{{written(sympy.Symbol(name))}}}}}{{d{clock}}} &= {written(side)}"
        for name, side in zip(model.names, sides, strict=True)
    ]
    return r"$$\begin{aligned}" + r" \\ ".join(rows) + r"\end{aligned}$$"


def markdown(model: Physical) -> str:
    """The verdict, the equations, their errors where they were fitted, and the summary."""
    headline, *lines = map(_inert, model.summary().splitlines())
    errors = equation_lines(model) if model.members[0].provenance.samples else []
    blocks = [
        f"**{headline}**",
        latex(model),
        "\n".join(f"    {line}" for line in errors),
        "\n".join(f"- {line}" for line in lines),
    ]
    return "\n\n".join(filter(None, blocks))


def _inert(text: str) -> str:
    """Text that neither Markdown, HTML nor MathJax takes for markup."""
    coded = re.sub(r"[\\`*_\[\]<>&#|~!$]", lambda found: f"&#{ord(found[0])};", text.strip())
    return coded.replace("&#36;", "<span>&#36;</span>")

import contextlib
import operator

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from invmeas import InputError
from invmeas.dynamics.formula import Formulas, parse

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
POINTS = np.array([[0.3, -1.2], [2.0, 0.7], [-0.5, 0.1]])
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul}
UNARY = {"sin": np.sin, "tanh": np.tanh, "abs": np.abs, "atan": np.arctan, "-": np.negative}


def evaluate(text, columns=("u", "v")):
    return Formulas([text], columns)(torch.from_numpy(POINTS))[:, 0].numpy()


def joined(parts):
    """Larger formulas, each with the values that NumPy gives it."""
    binary = st.builds(
        lambda a, sign, b: (f"({a[0]} {sign} {b[0]})", BINARY[sign](a[1], b[1])),
        parts,
        st.sampled_from(list(BINARY)),
        parts,
    )
    unary = st.builds(
        lambda name, a: (f"{name}({a[0]})", UNARY[name](a[1])), st.sampled_from(list(UNARY)), parts
    )
    return binary | unary | parts.map(lambda a: (f"({a[0]})^2 / 4", a[1] ** 2 / 4))


names = st.sampled_from([("x", 0), ("x0", 0), ("u", 0), ("y", 1), ("x1", 1), ("v", 1)])
leaves = names.map(lambda name: (name[0], POINTS[:, name[1]])) | st.floats(0, 3).map(
    lambda number: (repr(number), np.full(3, number))
)


@seeded
@given(st.recursive(leaves, joined, max_leaves=6))
def test_formulas_agree_with_numpy(formula):
    text, expected = formula
    assert evaluate(text) == pytest.approx(expected, rel=1e-6, abs=1e-9)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@seeded
@given(st.text(max_size=20) | st.text("xy01.e+-*/^() ,[]_'sin", max_size=12))
def test_any_text_is_arithmetic_or_is_refused(text):
    with contextlib.suppress(InputError):
        assert evaluate(text).shape == (3,)


@pytest.mark.parametrize(
    ("text", "value"),
    [("-2^2", -4), ("2^3^2", 512), ("1 + 2*3^2", 19), ("1/2", 0.5), (" cos(pi) ", -1)],
)
def test_precedence_is_that_of_mathematics(text, value):
    assert evaluate(text) == pytest.approx([value] * 3)


def test_a_columns_own_name_wins_over_an_alias():
    assert evaluate("x", columns=("y", "x")) == pytest.approx(POINTS[:, 1])


@pytest.mark.parametrize(
    "text",
    [
        "open({path!r}, 'w')",
        "__import__('pathlib').Path({path!r}).touch()",
        "sin(open({path!r}, 'w'))",
        "(lambda: open({path!r}, 'w'))()",
        "[open({path!r}, 'w') for _ in 'x']",
        "x; open({path!r}, 'w')",
        "x.__class__",
        "x[0]",
        "(y := 1)",
        "sin(x, out=y)",
        "True",
        "1j",
    ],
)
def test_code_is_refused_and_never_run(text, tmp_path):
    with pytest.raises(InputError, match="formula"):
        parse(text.format(path=str(tmp_path / "touched")), ["x", "y"])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text", ["x+" * 600 + "x", "(" * 400 + "x" + ")" * 400, "9" * 900], ids=len
)
def test_oversized_formulas_are_refused(text):
    with pytest.raises(InputError):
        parse(text, ["x"])


def test_a_tower_of_powers_overflows_rather_than_hangs():
    assert np.isinf(evaluate("9^9^9^9")).all()


def test_an_unknown_name_lists_the_known():
    with pytest.raises(InputError, match="uses 'w'; the names are x, y"):
        evaluate("x + w")

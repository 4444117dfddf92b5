"""Imports point one way: each part uses only the rows above it in the manual's table."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TABLE = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
ORDER = ["errors", "arrays", "memory", *TABLE]
IMPORT = re.compile(r"^\s*(?:from|import) invmeas\.(\w+)", re.MULTILINE)


def test_the_table_lists_every_part():
    parts = {path.parent.name for path in ROOT.glob("invmeas/*/__init__.py")}
    assert parts == set(TABLE)


@pytest.mark.parametrize("part", TABLE)
def test_a_part_imports_only_from_the_rows_above_it(part):
    allowed = ORDER[: ORDER.index(part) + 1]
    files = (ROOT / "invmeas" / part).glob("*.py")
    imports = [(file.name, name) for file in files for name in IMPORT.findall(file.read_text())]
    assert [(file, name) for file, name in imports if name not in allowed] == []

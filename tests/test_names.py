"""A class's name is enough to find it."""

import ast
from collections import Counter
from pathlib import Path

import tinsmith


def test_no_two_classes_share_a_name():
    modules = (ast.parse(path.read_text()) for path in Path(tinsmith.__file__).parent.rglob("*.py"))
    names = Counter(
        n.name for module in modules for n in module.body if isinstance(n, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []

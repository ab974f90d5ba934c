"""Rules of the source's layout that import-linter cannot express."""

import ast
from collections import Counter

from support.commands import ROOT

PACKAGES = ("kernels", "workers", "orchestrator", "dashboard")


def test_no_two_classes_have_one_name():
    trees = [ast.parse(path.read_text()) for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_each_folder_of_tests_mirrors_one_of_the_source():
    folders = {
        path.parent.relative_to(ROOT / "tests")
        for package in PACKAGES
        for path in (ROOT / "tests" / package).rglob("test_*.py")
    }
    assert [str(folder) for folder in folders if not (ROOT / folder).is_dir()] == ["kernels/suite/properties"]

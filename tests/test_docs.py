import re

import pytest
from support.commands import ROOT
from support.fixtures import measure_all

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_example_benchmark_runs(tmp_path):
    (tmp_path / "example.py").write_text(example("benchmarks.md"))
    assert [result.status for result in measure_all(tmp_path / "example.py")] == ["ok", "ok"]


def test_the_example_of_ops_runs():
    names = {}
    exec(example("kernels.md"), names)
    assert "ops" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_ci_runs_the_readmes_test_command():
    command = re.search(r"\.venv/bin/pytest.*", (ROOT / "README.md").read_text())[0]
    assert command in (ROOT / ".ci/run").read_text().splitlines()

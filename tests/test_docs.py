"""The generated references are current, links resolve, and the example sweep files are valid."""

import re
import runpy
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

import dyssweep
from dyssweep.config.json_schema import build_sweep_schema
from dyssweep.config.loader import load_sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_DIRECTORIES = ("src", "dashboards", "benchmarks", "scripts", "sweeps", "tests/support")
SOURCE_SUFFIXES = (".py", ".pyi", ".j2", ".js", ".css", ".yaml", ".sh")


def find_sweep_examples():
    """Return the YAML blocks of the docs that are complete sweep files, by page name and index."""
    examples = {}
    for page in PAGES:
        for index, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)):
            if re.search(r"(?m)^corpus:", block):
                examples[f"{page.name}-{index}"] = block
    return examples


def find_sweep_files():
    """Return the relative paths of the repository's sweep files."""
    relative_paths = []
    for directory in ("sweeps", "benchmarks", "src"):
        for path in sorted((ROOT / directory).rglob("*.yaml")):
            if re.search(r"(?m)^arms:", path.read_text()):
                relative_paths.append(str(path.relative_to(ROOT)))
    return relative_paths


def list_anchors(page):
    """Return the anchors that GitHub generates for a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(target, anchor):
    return target.exists() and (not anchor or anchor in list_anchors(target))


SWEEP_EXAMPLES = find_sweep_examples()
SWEEP_FILES = find_sweep_files()


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(build_sweep_schema())


def test_generated_references_are_current():
    script = runpy.run_path(ROOT / "scripts/write_references.py")
    for page_name in script["PAGE_NAMES"]:
        actual = (ROOT / "docs" / page_name).read_text()
        assert actual == script["render_page"](page_name), "Run scripts/write_references.py"


@pytest.mark.parametrize("name", SWEEP_EXAMPLES)
def test_sweep_example_is_valid(name, tmp_path, validator):
    (tmp_path / "example.yaml").write_text(SWEEP_EXAMPLES[name])
    assert load_sweep(tmp_path / "example.yaml").arms[0].name == "baseline"
    validator.validate(yaml.safe_load(SWEEP_EXAMPLES[name]))


@pytest.mark.parametrize("relative_path", SWEEP_FILES)
def test_sweep_file_is_valid(relative_path, validator):
    assert load_sweep(ROOT / relative_path).arms
    validator.validate(yaml.safe_load((ROOT / relative_path).read_text()))


def test_examples_and_sweep_files_are_discovered():
    page_names = {"quickstart", "sweep-file", "data", "training", "search", "analysis"}
    assert {f"{name}.md-0" for name in page_names} <= SWEEP_EXAMPLES.keys()
    assert {"sweeps/demo.yaml", "src/dyssweep/scaffold/study.yaml"} <= set(SWEEP_FILES)


@pytest.mark.parametrize("name", ["search", "warm-start", "curve"])
def test_example_sweep_can_be_planned(name, tmp_path):
    assert dyssweep.plan(ROOT / f"sweeps/{name}.yaml", out=tmp_path).load_resume_state().pending


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_page_resolve(page):
    broken_links = []
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file_name if file_name else page
        if not is_valid_link(target, anchor):
            broken_links.append(f"{file_name}#{anchor}")
    assert broken_links == []


def test_docs_links_in_source_files_resolve():
    paths = [ROOT / "Makefile", ROOT / "pyproject.toml", *ROOT.glob("*.yaml")]
    for directory in SOURCE_DIRECTORIES:
        paths += [path for path in (ROOT / directory).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    broken_links = []
    for path in paths:
        for file_name, anchor in re.findall(r"(?:docs/|\]\()([a-z-]+\.md)(?:#([\w-]+))?", path.read_text()):
            if not is_valid_link(ROOT / "docs" / file_name, anchor):
                broken_links.append(f"{path.relative_to(ROOT)}: {file_name}#{anchor}")
    assert broken_links == []


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []

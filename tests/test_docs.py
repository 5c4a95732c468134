"""The manual's code runs, the output that it shows is true, and its links lead somewhere.

A page's ```python blocks run in order in one namespace. A ```text block that follows one directly
is what that block prints. After a change to the compiler, rewrite those with

    IRLAB_REFRESH_DOCS=1 pytest tests/test_docs.py
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

_LINES = r"(?:(?!```).*\n)*"
EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{_LINES})```\n(?:\n*```text\n(?P<shown>{_LINES})```)?", re.M
)

#: A page runs in a process of its own, as a reader's would, so that it can leave nothing behind.
RUNNER = """
import contextlib, io, json, sys
page, blocks, result = json.load(sys.stdin)
namespace, outputs = {"__name__": "__main__"}, []
for line, code in blocks:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile("\\n" * line + code, page, "exec"), namespace)
    outputs.append(output.getvalue())
with open(result, "w") as file:
    json.dump(outputs, file)
"""


def with_true_output(page, folder):
    """The text of `page`, with what each block prints in place of what it is shown to print."""
    text = page.read_text(encoding="utf-8")
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python"), "a block is indented, or is not closed"
    blocks = [(text.count("\n", 0, found.start("code")), found["code"]) for found in examples]
    result = folder / ".outputs.json"
    request = json.dumps([str(page), blocks, str(result)])
    command = [sys.executable, "-c", RUNNER]
    run = subprocess.run(command, input=request, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for found, output in reversed(list(zip(examples, json.loads(result.read_text()), strict=True))):
        if found["shown"] is not None:
            shown = re.sub(r" +$", "", output, flags=re.M).strip("\n")
            text = f"{text[: found.start('shown')]}{shown}\n{text[found.end('shown') :]}"
    return text


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if re.match(r"\w+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_code_runs_and_prints_what_is_shown(page, tmp_path):
    true = with_true_output(page, tmp_path)
    if os.environ.get("IRLAB_REFRESH_DOCS") and true != page.read_text(encoding="utf-8"):
        page.write_text(true, encoding="utf-8")
    assert page.read_text(encoding="utf-8") == true, "IRLAB_REFRESH_DOCS=1 rewrites the output"


@each_page
def test_the_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_bad_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    text = "# A `b`\n[x](#a-b) [y](#c) [z](gone.md)\n```python\nprint(1)\n```\n\n```text\n{}\n```\n"
    page.write_text(text.format(2))
    assert with_true_output(page, tmp_path) == text.format(1)
    assert list(broken_links(page)) == ["#c", "gone.md"]
    page.write_text("```python\n1 / 0\n```\n")
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        with_true_output(page, tmp_path)


def test_every_step_stage_and_remark_is_documented():
    from irlab import gallery, lower
    from irlab.schedule.front import step_kinds

    stages = [*lower(*gallery.add_one()).snapshots]
    stages += lower(*gallery.broadcast_scale(gpu=True), target="spirv").snapshots
    paths = [x for x in (ROOT / "irlab").rglob("*.py") if "explorer" not in x.parts]
    source = "".join(path.read_text("utf-8") for path in paths)
    kinds = re.findall(r'(?:Finding|Note)\(\s*"(\w+)"', source)
    steps = [kind.method for kind in step_kinds()]
    assert len(kinds) > 5
    for page, names in {"schedules": steps, "stages": stages, "remarks": kinds}.items():
        text = prose(ROOT / "docs" / f"{page}.md")
        assert [name for name in names if f"`{name}`" not in text] == [], page

"""The manual's examples. `sh` and `python` blocks are run, and `yaml` blocks loaded.

`console` blocks need root, another terminal or many minutes, so their command lines are only parsed.
"""

import os
import re
import shlex
import shutil
import subprocess

import pytest
import typer
from typer.testing import CliRunner

from controller.journal import KINDS
from mirrorplane import Settings, load_fabric, load_scenario, load_settings, read_job
from mirrorplane.cli import build
from tests.topo.live import BIN, CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page.read_text())
    return [(language, code) for language, code in found if language in languages]


def run_shell(code):
    """Plain `mirrorplane` commands run in this process, which saves importing torch and SciPy for each."""
    lines = code.splitlines()
    if all(re.fullmatch(r"mirrorplane [\w ./:,@=-]+", line) for line in lines):
        for line in lines:
            result = CliRunner().invoke(build(), line.split()[1:], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
    else:
        subprocess.run(["bash", "-e", "-c", code], env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}, check=True)


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(CHECKOUT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for language, code in blocks(page, "sh", "python", "yaml"):
        if language == "yaml":
            (file := tmp_path / "example.yaml").write_text(code)
            readers = {"switches:": load_fabric, "arms:": load_scenario, "groups:": read_job, "": load_settings}
            next(read for key, read in readers.items() if key in code)(file)
        elif language == "sh":
            run_shell(code)
        else:
            exec(compile(code, f"<{page.name}>", "exec"), {"__name__": "__main__"})


@each_page
def test_command_lines_parse(page):
    text, root = page.read_text(), typer.main.get_command(build())
    typed = re.findall(r"(?m)^\$ mirrorplane ([^|>#\n]*)", text) + re.findall(r"`mirrorplane ([^`\[]*)`", text)
    for line in typed:
        command, words = root, shlex.split(line)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        flags = {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= flags, line
        assert not hasattr(command, "commands") or words in ([], ["--help"]), line


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 27_000


def test_the_lists_in_the_manual_are_whole():
    for page, names in (("configuration.md", Settings.model_fields), ("reliability.md", KINDS)):
        assert [name for name in names if f"`{name}`" not in (CHECKOUT / "docs" / page).read_text()] == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []

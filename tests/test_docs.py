"""Every example in the README, the docs and the authoring manual works as it is written.

Python runs in a git project that holds `flows/`, `tests/sample`, the audit's journal, and each
block of its page that names a file in its first line: `# flows/review.py`. The default vendor is
the scripted agent, which answers "ok".
"""

import ast
import asyncio
import inspect
import re
import runpy
import shutil
import sys
import tomllib
from contextlib import suppress
from dataclasses import fields
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_args
from urllib.parse import unquote, urlsplit

import click
import pytest

import pyflow
from pyflow._api.calls import CallRecord
from pyflow._api.project import authoring
from pyflow._authoring.outline import outline
from pyflow._base.config import CacheSettings, Config, Role, Worktrees, validated
from pyflow._cli.app import app
from pyflow._journal.events import AnyEvent
from pyflow.errors import ErrorKind
from pyflow.vendors._registry import settings_of
from tests.support import scripted_agent
from tests.support.pages import PAGES, ROOT, Page
from tests.testing.support import run_pytest

# For a parameter of `main` that has no default, by its type.
ARGUMENTS = {"str": "tests/sample/cart.py", "int": 1, "float": 1, "bool": True}
ARGUMENTS["list[str]"] = [ARGUMENTS["str"]]
ASYNC_TESTS = "-o asyncio_mode=auto -o asyncio_default_fixture_loop_scope=function"


def kind_of(block):
    if block.language != "python":
        return block.language
    if re.search(r"^\s*(async )?def test_", block.code, re.MULTILINE):
        return "tests"
    has_main = re.search(r"^async def main\(", block.code, re.MULTILINE)
    return "flow" if has_main and "__main__" not in block.code else "script"


def each_block(kind):
    blocks = [block for page in PAGES for block in page.blocks if kind_of(block) == kind]
    return pytest.mark.parametrize("block", blocks, ids=str)


each_page = pytest.mark.parametrize("page", PAGES, ids=str)


@pytest.fixture
def example(block, project, tmp_path, monkeypatch):
    """The file that holds `block`, in a project that is the current folder."""
    name = block.file or ("tests/test_example.py" if kind_of(block) == "tests" else "example.py")
    journals = Path(name).parent / "journals" / Path(name).stem
    copies = {"flows": "flows", "tests/sample": "tests/sample"}
    for source, copy in (copies | {"tests/flows/journals/test_audit_replay": journals}).items():
        shutil.copytree(ROOT / source, project.root / copy, ignore=shutil.ignore_patterns("__*"))
    user_config = Path.home() / ".pyflow/config.toml"
    user_config.parent.mkdir()
    user_config.write_text('vendor = "bot"\n' + scripted_agent.toml("bot", tmp_path / "bot"))
    for other in block.page.blocks:
        if other.file:
            project.write(other.file, other.code)
    file = project.write(name, block.code)
    project.commit()
    monkeypatch.chdir(project.root)
    return file


@each_block("flow")
async def test_a_flow_passes_the_check_and_a_dry_run(block, example, project):
    assert authoring.check(project.root, example) == []
    _, parameters = outline(block.code, example.name)
    args = {each.name: ARGUMENTS[each.type] for each in parameters if each.required}
    report = await pyflow.run(example, args=args, dry_run=True)
    assert report.status == "ok", report.error or report.brake or report.records


@each_block("tests")
def test_tests_pass(example):
    result = run_pytest(example, *ASYNC_TESTS.split())
    assert result.ret == pytest.ExitCode.OK
    assert result.parseoutcomes()["passed"]


@each_block("script")
def test_a_script_runs(block, example, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(example)])
    code = compile(block.code, example, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if code.co_flags & inspect.CO_COROUTINE:  # As in a notebook.
        asyncio.run(eval(code, {"__name__": "__main__"}))
    else:
        runpy.run_path(str(example), run_name="__main__")


@each_block("toml")
def test_toml_is_valid_config(block):
    table = tomllib.loads(block.code)
    if not table.keys() <= {"project", "tool"}:  # That is a part of a pyproject.toml.
        config = validated(Config, table, str(block))
        for name in config.vendors:
            settings_of(name, config.vendors)


def parse(argv):
    """Raise what the command line would say of `argv`, and run nothing."""
    command, settings = app, app.context_settings  # A command keeps the first --help it is given.
    with suppress(click.exceptions.Exit):  # --help and --version
        while isinstance(command, click.Group) and argv and not argv[0].startswith("-"):
            _, command, argv = command.resolve_command(click.Context(command), argv)
        command.make_context("pyflow", list(argv), **settings)


@each_page
def test_commands_parse(page):
    for argv in page.commands:
        try:
            parse(argv)
        except click.UsageError as error:
            pytest.fail(f"pyflow {' '.join(argv)}: {error.format_message()}", pytrace=False)


@each_page
def test_commands_and_options_in_prose_exist(page):
    for verb, rest in re.findall(r"`pyflow ([a-z]+)\b([^`]*)`", page.prose):
        command = app.get_command(click.Context(app), verb)
        assert command, f"pyflow {verb}"
        commands = [command, *getattr(command, "commands", {}).values()]
        options = [option for each in commands for option in each.params]
        known = {"--help", *(name for each in options for name in each.opts + each.secondary_opts)}
        assert set(re.findall(r"(?<!\S)--[\w-]+", rest)) <= known, f"pyflow {verb}{rest}"


@each_page
def test_relative_links_resolve(page):
    for link in page.links:
        url = urlsplit(link)
        if not url.scheme:
            target = page.path.parent / unquote(url.path) if url.path else page.path
            assert target.exists(), link
            if url.fragment and target.suffix == ".md":
                assert url.fragment in Page(target).anchors, link


def keys_of(table):
    return {field.alias or name for name, field in table.model_fields.items()}


def vendor_keys(type):
    return keys_of(entry_points(group="pyflow.vendors")[type].load()) - {"name"}


NAMES = {
    "config keys": ("config", keys_of(Config) | keys_of(CacheSettings) | keys_of(Worktrees)),
    "limits": ("guardrails", keys_of(pyflow.Limits)),
    "role keys": ("vendors", keys_of(Role)),
    "model keys": ("vendors", vendor_keys("api") | vendor_keys("local")),
    "agent keys": ("agents vendors", vendor_keys("acp")),
    "fleet keys": ("fleet vendors", vendor_keys("temporal")),
    "report fields": ("runs", {each.name for each in fields(pyflow.Report)} - {"_run"}),
    "record fields": ("runs", {each.name for each in fields(CallRecord)}),
    "run arguments": ("runs", {*inspect.signature(pyflow.run).parameters}),
    "agent options": ("flows", {*inspect.signature(pyflow.agent).parameters} - {"prompt"}),
    "error kinds": ("flows", {*get_args(ErrorKind)}),
    "journal rows": ("journal", {event.__struct_config__.tag for event in get_args(AnyEvent)}),
}


@pytest.mark.parametrize(("pages", "names"), NAMES.values(), ids=NAMES)
def test_every_public_name_is_on_its_page(pages, names):
    prose = "".join(Page(ROOT / f"docs/{page}.md").prose for page in pages.split())
    assert names - {*re.findall(r"`\[?(\w+)[^`]*`", prose)} == set()


def test_the_readme_links_to_every_page():
    pages = {f"docs/{path.name}" for path in ROOT.glob("docs/*.md")}
    assert pages <= {*Page(ROOT / "README.md").links}


def test_a_wrong_command_in_a_page_is_found(tmp_path):
    page = Page(tmp_path / "page.md")
    page.path.write_text(
        "```sh\n"
        "A=1 pyflow run x \\\n  --arg 'a=b c' 2>log | jq . && pyflow runs --limt 3  # pyflow it's\n"
        "```\n"
    )
    right, wrong = page.commands
    assert right == ["run", "x", "--arg", "a=b c"]
    parse(right)
    with pytest.raises(click.NoSuchOption):
        parse(wrong)

"""Checks that the documentation matches the code."""

import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
import typer
from pydantic import BaseModel

from tests.support.projects import Workspace
from tests.support.runs import run_workspace
from upgrade_pipeline.cli.app import app
from upgrade_pipeline.config.schema.root import Config

REPOSITORY = Path(__file__).parents[2]
PAGES = [
    *REPOSITORY.glob("*.md"),
    *REPOSITORY.glob("docs/*.md"),
    *REPOSITORY.glob("examples/*/*.md"),
]
parametrize_pages = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)


def read_doc_page(name):
    return (REPOSITORY / "docs" / name).read_text("utf-8")


def extract_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def list_command_options(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from list_command_options(command, f"{name} ")
        else:
            options = {option for parameter in command.params for option in parameter.opts}
            yield prefix + name, {option for option in options if option.startswith("--")}


OPTIONS_BY_COMMAND = dict(list_command_options(typer.main.get_command(app)))


def list_config_keys(section):
    for name, field in section.model_fields.items():
        yield name
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                yield from (f"{name}.{key}" for key in list_config_keys(annotation))


def test_command_reference_lists_exactly_the_commands_and_their_options():
    rows = re.findall(
        r"^\| `([a-z -]+?)(?: [A-Z\[].*?)?` \|.*\|(.*)\|$", read_doc_page("commands.md"), re.M
    )
    documented = {name: {"--config", *re.findall(r"--[a-z-]+", options)} for name, options in rows}
    assert {name: documented.get(name) for name in OPTIONS_BY_COMMAND} == OPTIONS_BY_COMMAND


def test_config_reference_has_only_valid_keys_and_docs_cover_every_key():
    keys = set(list_config_keys(Config))
    cells = re.findall(r"^\| (`[a-z].*?) \|", read_doc_page("configuration.md"), re.M)
    documented = {key for cell in cells for key in re.findall(r"`(.*?)`", cell)}
    assert not {key for key in documented if key not in keys and f"candidate.{key}" not in keys}
    assert {key.partition(".")[0] for key in documented} >= set(Config.model_fields)
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert not {key for key in keys if not re.search(rf"\b{key.split('.')[-1]}[`:.]", manual)}


@parametrize_pages
def test_documented_commands_use_valid_options(page):
    script = "".join(extract_code_blocks(page.read_text("utf-8"), "sh")).replace("\\\n", "")
    for line in re.findall(r"^upgrade-pipeline (.*)", script, re.M):
        arguments = shlex.split(line, comments=True)
        name = " ".join(arguments[:2]) if arguments[0] in ("review", "label") else arguments[0]
        assert {word for word in arguments if word.startswith("--")} <= OPTIONS_BY_COMMAND[name]


@parametrize_pages
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        link_target = page.parent / path if path else page
        assert link_target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", link_target.read_text("utf-8"), re.M)
            slugs = [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
            assert anchor in slugs, path


def test_documented_queries_return_rows(tmp_path):
    app = """
    import random

    def run(inputs, model, prompt):
        return {"answer": str(inputs["n"] * 2) if inputs["n"] % 2 else random.choice("0x")}
    """
    cases = [{"inputs": {"n": n}, "expected": str(n * 2 * (n % 2))} for n in range(30)]
    project = Workspace(tmp_path, cases, app)
    run_workspace(project)
    sign_off_options = ("--by", "owner", "--reason", "first")
    assert project.run_command("promote", "--arm", "baseline", *sign_off_options).code == 0
    for query in extract_code_blocks(read_doc_page("sql.md"), "sql"):
        assert project.run_command("sql", query, "--json").json
    views = re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", read_doc_page("sql.md"), re.M)
    for view, columns in views:
        quoted = columns.replace("`", '"')
        assert project.run_command("sql", f"select {quoted} from {view}").code == 0

"""Synthetic projects for `adapt`, with simulated models and scripted proposers."""

import asyncio

from tests.support.projects import Workspace
from upgrade_pipeline.adaptation.search_stage import search_prompt
from upgrade_pipeline.adaptation.verdict_stage import begin_comparison, decide_on_test_split
from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.domain.provenance import generate_comparison_id
from upgrade_pipeline.project import load_project

PROMPT = "Double the number {n}.\n"
REPAIR = "Reply with digits only."

# The new model wraps 2 answers in 5 in a sentence, unless the prompt forbids that.
FORMAT_REGRESSION_APP = """
from pathlib import Path

def run(inputs, model, prompt):
    root = Path(__file__).parent
    with (root / "calls.log").open("a") as log:
        log.write(f"{model} {inputs['n']} {len(prompt)}\\n")
    answer = str(inputs["n"] * 2)
    if model == "new" and inputs["n"] % 5 < 2 and "digits only" not in prompt:
        answer = f"It is {answer}"
    return {"answer": answer, "usage": {"input_tokens": len(prompt), "output_tokens": 10}}
"""

PRICING = "".join(f"{model}: {{input: 1, output: 1}}\n" for model in ("old", "new", "proposer"))


def format_reply(*lines):
    return "Here it is.\n```\n" + "\n".join(lines) + "\n```"


def propose_repair(_call):
    return format_reply(PROMPT.strip(), REPAIR)


def create_workspace(root, server, cases=400, app=FORMAT_REGRESSION_APP, vendor="openai", **config):
    """Return a project whose proposer is the loopback `server`."""
    proposer = {"provider": vendor, "model": "proposer", "base_url": server.get_base_url(vendor)}
    defaults = {
        "baseline": {"model": "old", "prompt": "prompts/double@v1"},
        "candidate": {"model": "new", "prompt": "prompts/double@v1"},
        "adaptation": proposer | config.pop("adaptation", {}),
        "repeats": 1,
        "behavior_flags": {"cost_change": 1},
    }
    workspace = Workspace(root, cases, app, **defaults | config)
    workspace.write_file("prompts/double@v1.txt", PROMPT)
    workspace.write_file("pricing.yaml", PRICING)
    return workspace


def run_adaptation(workspace, max_spend=None):
    """Run the stages in the order of the `adapt` job, without Dagster."""
    project = load_project(workspace.config_path)
    search = asyncio.run(search_prompt(project, max_spend))
    comparison = Comparison(project, generate_comparison_id())
    begin_comparison(comparison, search)
    return asyncio.run(decide_on_test_split(comparison))

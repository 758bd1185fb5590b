"""A project whose judge is a loopback server."""

import asyncio
import json

import yaml

from upgrade_pipeline.evaluators.judge.client import Judge
from upgrade_pipeline.evaluators.registry import find_builtin_evaluator
from upgrade_pipeline.execution.executor import open_executor
from upgrade_pipeline.project import load_project

JUDGE_MODELS = {"anthropic": "claude-haiku-4-5-20251001", "openai": "gpt-4.1-2025-04-14"}


def build_grade_json(grade, reasoning="Because."):
    return json.dumps({"reasoning": reasoning, "verdict": grade})


def parse_judge_input(call):
    return json.loads(call.text)


def grade_by_reference(call):
    judge_input = parse_judge_input(call)
    return build_grade_json(
        "pass" if judge_input["answer"] in judge_input["reference_answers"] else "fail"
    )


def build_judge_config(server, vendor="openai", **overrides):
    connection = {"provider": vendor, "base_url": server.get_base_url(vendor)}
    return {**connection, "model": JUDGE_MODELS[vendor], **overrides}


def write_project(directory, **config):
    (directory / "config.yaml").write_text(yaml.safe_dump({"retries": 0, **config}))
    return load_project(directory / "config.yaml")


def run_with_judge(project, action, **options):
    """Open an executor for `project` and return the result of `action` on a verified judge."""

    async def run_action():
        async with open_executor(project, project.store, **options) as executor:
            judge = Judge(project, executor, executor.journal)
            await judge.verify_config()
            return await action(judge)

    return asyncio.run(run_action())


def score_with_builtin(name, case, output):
    (score,) = asyncio.run(find_builtin_evaluator(name).score_output(case, output))
    return score

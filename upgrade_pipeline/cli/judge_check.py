"""The `judge-check` command."""

from pathlib import Path
from typing import Annotated

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, MaxSpend, print_json


def judge_check(
    file: Annotated[Path, typer.Argument(help="Rows that people have labelled.")],
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of people's labels.")
    ] = None,
    judge: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column of recorded verdicts. May be repeated."),
    ] = None,
    pairwise: Annotated[
        bool, typer.Option("--pairwise", help="The labels choose between two answers.")
    ] = False,
    live: Annotated[
        bool, typer.Option("--live", help="Ask the configured judge, beside any recorded one.")
    ] = False,
    metric: Annotated[str | None, typer.Option(help="The rubric to ask the judge by.")] = None,
    max_spend: MaxSpend = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Measure the judge's agreement with people's labels."""
    from upgrade_pipeline.datasets.labels import LabelFile
    from upgrade_pipeline.judge_check.agreement import check_judges
    from upgrade_pipeline.reporting.renderers.agreement import print_judge_check

    label_file = LabelFile(file, label, pairwise=pairwise)
    judges = label_file.read_recorded_ratings(judge or [])
    if live or metric or not judges:
        import asyncio

        from upgrade_pipeline.judge_check.live_grading import grade_label_file
        from upgrade_pipeline.project import load_project

        project = load_project(config, required=False)
        judges.append(asyncio.run(grade_label_file(project, label_file, metric, max_spend)))
    check = check_judges(label_file, judges)
    if as_json:
        print_json(check.model_dump(mode="json"))
    else:
        print_judge_check(check)

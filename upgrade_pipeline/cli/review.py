"""The `review` commands: list, add and drop."""

from typing import Annotated, Any

import typer

from upgrade_pipeline.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, print_json, print_stderr

review = typer.Typer(help="The queue of failed live decisions.", no_args_is_help=True)

SliceOption = Annotated[str | None, typer.Option("--slice", help="Only decisions in this slice.")]
CauseOption = Annotated[str | None, typer.Option(help="Only decisions with this cause.")]


@review.command("list")
def list_queue(
    slice_name: SliceOption = None,
    cause: CauseOption = None,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Show the failures, grouped by slice and cause."""
    from upgrade_pipeline.curation.review_queue import list_review_queue
    from upgrade_pipeline.monitoring.drift.rendering import format_review_queue
    from upgrade_pipeline.project import load_project

    items = list_review_queue(load_project(config), slice_name=slice_name, cause=cause)
    if as_json:
        print_json(items)
    else:
        print(format_review_queue(items))


def _build_key_value_option(flag: str, help_text: str) -> Any:
    return typer.Option(flag, metavar="KEY=VALUE", help=f"{help_text} May be repeated.")


@review.command()
def add(
    decision_id: str,
    answer: Annotated[
        str | None, typer.Option("--answer", "--expected", help="The right answer.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        _build_key_value_option("--output", "Another reference, such as tool_calls or doc_ids."),
    ] = None,
    expect: Annotated[
        list[str] | None, _build_key_value_option("--expect", "What the output must hold.")
    ] = None,
    must_not: Annotated[
        list[str] | None, _build_key_value_option("--must-not", "What it must not hold.")
    ] = None,
    inputs: Annotated[
        list[str] | None, _build_key_value_option("--input", "Replaces a masked input.")
    ] = None,
    case_id: Annotated[str | None, typer.Option("--id", help="The new case's id.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Make a failed decision a golden case, with the answer that it should have had."""
    from upgrade_pipeline.curation.review_queue import (
        EVALUATOR_OPTIONS_HINT,
        add_golden_case,
        parse_key_value_pairs,
    )
    from upgrade_pipeline.files.opening import format_path
    from upgrade_pipeline.project import load_project

    case_fields = {
        "id": case_id,
        "inputs": parse_key_value_pairs(inputs, "--input"),
        "outputs": ({"answer": answer} if answer else {})
        | parse_key_value_pairs(outputs, "--output"),
        "expect": parse_key_value_pairs(expect, "--expect"),
        "must_not": parse_key_value_pairs(must_not, "--must-not"),
    }
    nonempty_fields = {name: value for name, value in case_fields.items() if value}
    path, inapplicable_evaluators = add_golden_case(
        load_project(config), decision_id, nonempty_fields
    )
    print(f"Added the case to {format_path(path)}. Check it for personal data, then commit it.")
    if inapplicable_evaluators:
        print_stderr(
            f"warning: The case gives {', '.join(inapplicable_evaluators)} nothing to check. "
            f"{EVALUATOR_OPTIONS_HINT}"
        )


@review.command()
def drop(
    decision_ids: Annotated[list[str] | None, typer.Argument()] = None,
    slice_name: SliceOption = None,
    cause: CauseOption = None,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Take decisions off the queue, and delete their text."""
    from upgrade_pipeline.curation.review_queue import drop_from_queue
    from upgrade_pipeline.formatting import format_count
    from upgrade_pipeline.project import load_project

    project = load_project(config)
    dropped_count = drop_from_queue(project, decision_ids or [], slice_name=slice_name, cause=cause)
    print(f"Dropped {format_count(dropped_count, 'decision')}.")

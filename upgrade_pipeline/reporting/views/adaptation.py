"""What the report of `adapt` says about its search and its test split."""

from collections.abc import Iterator

from upgrade_pipeline.domain.adaptation import Adaptation
from upgrade_pipeline.formatting import format_count, format_relative_change, format_usd


def list_adaptation_notices(adaptation: Adaptation, *, has_verdict: bool) -> Iterator[str]:
    if has_verdict:
        yield _describe_search(adaptation)
        yield _describe_test_split(adaptation)
    if cost_change := _describe_cost_change(adaptation):
        yield cost_change
    usage = adaptation.usage
    if usage.proposer_calls:
        cost = "an unknown cost" if usage.proposer_usd is None else format_usd(usage.proposer_usd)
        yield f"The proposer took {format_count(usage.proposer_calls, 'call')}, for {cost}."


def _describe_search(adaptation: Adaptation) -> str:
    proposals = f"{format_count(adaptation.proposal_count, 'proposal')} by "
    proposals += adaptation.proposer_model
    if adaptation.rejected_count:
        proposals += f" ({adaptation.rejected_count} rejected untried)"
    if adaptation.prompt_path:
        return f"{adaptation.prompt_path} was selected from {proposals}."
    return f"After {proposals}, no prompt beat the candidate's own, so the verdict is on that one."


def _describe_test_split(adaptation: Adaptation) -> str:
    use_count = adaptation.test_use_count
    text = (
        f"The verdict rests on {format_count(len(adaptation.splits.test), 'test case')} that the "
        f"search never saw. That split has been used {format_count(use_count, 'time')}"
    )
    if use_count == 1:
        return f"{text}."
    return f"{text}: each different prompt tried on it is another chance of a false Ship."


def _describe_cost_change(adaptation: Adaptation) -> str | None:
    if not (adaptation.original and adaptation.selected):
        return None
    original_usd = adaptation.original.cost_per_query
    selected_usd = adaptation.selected.cost_per_query
    if original_usd is None or selected_usd is None:
        return "The new prompt's effect on cost is unknown: a price or the usage is missing."
    change = f" ({format_relative_change(selected_usd / original_usd - 1)})" if original_usd else ""
    return (
        f"The new prompt changes the candidate's cost per query from {format_usd(original_usd)} to "
        f"{format_usd(selected_usd)}{change}."
    )

"""The second stage of `adapt`: an ordinary comparison of the selected prompt on the test split."""

from upgrade_pipeline.adaptation.search_stage import SearchResult
from upgrade_pipeline.adaptation.split_usage import record_use
from upgrade_pipeline.comparison.session import ProgressCallback
from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.domain.adaptation import SearchUsage
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.storage.snapshots import save_snapshot


def begin_comparison(comparison: Comparison, search: SearchResult) -> None:
    """Store the test split as the dataset of `comparison`, with the record of `search`."""
    plan = search.test_plan
    texts = map(plan.cases.read_text, range(len(plan.cases)))
    save_snapshot(comparison.project.store, plan.dataset_version, plan.case_frame, texts)
    provenance = comparison.create_snapshot(search.request, plan.dataset_version)
    updates = {"adaptation": search.adaptation, "halt": search.halt, "notes": plan.notes}
    comparison.stored.save_record("provenance", provenance.model_copy(update=updates))


async def decide_on_test_split(
    comparison: Comparison, on_progress: ProgressCallback = lambda _: None
) -> Report:
    """Make the calls of `comparison` and save its report, which is `incomplete` after a halt."""
    stored, provenance = comparison.stored, comparison.provenance
    assert provenance.adaptation
    if provenance.halt and not stored.has_results:
        stored.append_results(comparison.load_results(), 0)  # The search halted: make no call.
    else:
        await comparison.run_missing_calls(on_progress=on_progress)
    report = _add_search_usage(comparison.compute_verdict(), provenance.adaptation.usage)
    stored.save_report(report)
    if report.verdict != "incomplete":
        record_use(comparison.project.store, comparison.load_results().cases)
    return report


def _add_search_usage(report: Report, usage: SearchUsage) -> Report:
    """Return `report` with calls and spend that cover the search too."""
    calls = {
        "target": report.calls.target + usage.target_calls,
        "judge": report.calls.judge + usage.judge_calls,
    }
    spend = {
        "target_usd": _add_costs(report.spend.target_usd, report.calls.target, usage.target_usd),
        "judge_usd": _add_costs(report.spend.judge_usd, report.calls.judge, usage.judge_usd),
    }
    return report.model_copy(
        update={
            "calls": report.calls.model_copy(update=calls),
            "spend": report.spend.model_copy(update=spend),
        }
    )


def _add_costs(test_usd: float | None, test_calls: int, search_usd: float | None) -> float | None:
    if not test_calls:
        return search_usd
    return None if test_usd is None or search_usd is None else test_usd + search_usd

"""One model watch poll without a daemon, for cron or a CI schedule."""

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.errors import PipelineError
from upgrade_pipeline.model_watch.attempts import (
    AttemptResult,
    ComparisonAttempt,
    ModelWatch,
    PollResult,
)
from upgrade_pipeline.model_watch.listing import RetiringModel
from upgrade_pipeline.redaction import redact_text
from upgrade_pipeline.reporting.escaping import escape_markdown, replace_control_characters


class ModelWatchSummary(Record):
    first_run: bool
    compared: list[AttemptResult]
    retiring: list[RetiringModel]

    def format_lines(self) -> list[str]:
        idle_message = "Recorded the models listed today." if self.first_run else "No new model."
        messages = [comparison.message for comparison in self.compared] or [idle_message]
        return [
            replace_control_characters(line)
            for line in (*messages, *(model.message for model in self.retiring))
        ]

    def render_markdown(self) -> str:
        return "## Model watch\n\n" + "".join(
            f"- {escape_markdown(line)}\n" for line in self.format_lines()
        )


def compare_due_models(model_watch: ModelWatch, poll_result: PollResult) -> ModelWatchSummary:
    """Compare all models that are due in `poll_result`, in one comparison."""
    compared = _run_attempts(model_watch, poll_result.due) if poll_result.due else []
    return ModelWatchSummary(
        first_run=poll_result.is_first_poll, compared=compared, retiring=poll_result.retiring
    )


def _run_attempts(
    model_watch: ModelWatch, attempts: list[ComparisonAttempt]
) -> list[AttemptResult]:
    # Import Dagster lazily, since most polls find no new model.
    from upgrade_pipeline.orchestration.local import launch_compare

    try:
        report = launch_compare(model_watch.project, model_watch.build_run_request(attempts))
    except PipelineError as error:
        return model_watch.record_outcome(attempts, redact_text(str(error)))
    return model_watch.record_outcome(attempts, report)

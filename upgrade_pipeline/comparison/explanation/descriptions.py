"""Descriptions of patterns written by the judge. It changes no case and no figure."""

from upgrade_pipeline.comparison.validation import check_spend_cap
from upgrade_pipeline.config.loader import load_prices
from upgrade_pipeline.domain.patterns import Explanation, Pattern
from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.evaluators.judge.client import Judge
from upgrade_pipeline.evaluators.judge.grades import JudgeResponseError
from upgrade_pipeline.evaluators.judge.rubrics import Rubric
from upgrade_pipeline.execution.executor import open_executor
from upgrade_pipeline.project import Project
from upgrade_pipeline.redaction import mask_secrets
from upgrade_pipeline.reporting.views.messages import truncate_end, truncate_middle

_RUBRIC = Rubric(
    'The document has "examples" on which a candidate did worse than a baseline, and the '
    '"property" that selected them. Pass if the examples show a common trait that is consistent '
    "with that property. As the reasoning, state the trait in one plain sentence of at most 25 "
    "words, for an engineer who must fix the prompt.",
    input_fields=(),
)
_MAX_TEXT_LENGTH = 1_500
_MAX_DESCRIPTION_LENGTH = 300


async def describe_patterns(
    project: Project, explanation: Explanation, max_spend: float | None
) -> tuple[Explanation, str | None]:
    """Return `explanation` with the judge's descriptions, and the first error, if any.

    A pattern that the judge did not describe, as at the spend cap, keeps its description.
    """
    if max_spend is not None:
        check_spend_cap(project, load_prices(project))
    patterns, errors = [], []
    async with open_executor(project, project.store, max_spend=max_spend) as executor:
        judge = Judge(project, executor, executor.journal)
        await judge.verify_config()
        for pattern in explanation.patterns:
            try:
                patterns.append(await _describe_pattern(judge, pattern))
            except (JudgeResponseError, NoVerdictError) as error:
                patterns.append(pattern)
                errors.append(str(error))
    return explanation.model_copy(update={"patterns": patterns}), next(iter(errors), None)


async def _describe_pattern(judge: Judge, pattern: Pattern) -> Pattern:
    examples = [
        {
            name: truncate_middle(text, _MAX_TEXT_LENGTH)
            for name, text in example.model_dump(exclude={"example_id"}).items()
        }
        for example in pattern.examples
    ]
    document = mask_secrets({"property": pattern.description, "examples": examples})
    judgment = await judge.get_cached_grade(_RUBRIC, document)
    if judgment["verdict"] != "pass" or not (trait := " ".join(judgment["reasoning"].split())):
        return pattern
    # The measured property stays, since the judge saw only the examples.
    description = f"{pattern.description}. {truncate_end(trait, _MAX_DESCRIPTION_LENGTH)}"
    return pattern.model_copy(update={"description": description})

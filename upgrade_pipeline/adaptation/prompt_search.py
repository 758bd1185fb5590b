"""The search for a prompt: gepa decides what to try, and the executor makes every call.

gepa is seeded and every call is journaled, so a rerun replays the same search from the cache.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.core.result import GEPAResult
from gepa.core.state import GEPAState

from upgrade_pipeline.adaptation.feedback import build_examples, describe_patterns
from upgrade_pipeline.adaptation.prompt_evaluation import PromptEvaluator
from upgrade_pipeline.adaptation.proposer import Proposer
from upgrade_pipeline.adaptation.thread_bridge import AwaitInCaller, run_in_thread
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.domain.adaptation import Splits
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.formatting import format_count, format_score

type MessageCallback = Callable[[str], None]
type _Components = dict[str, str]
type _Examples = Mapping[str, Sequence[Mapping[str, Any]]]

MAX_CALL_RATIO = 2
"""The most target calls of a search, as a multiple of those of one full comparison."""
_MINIBATCH_SIZE = 6
_COMPONENT = "prompt"


class PromptSearch:
    def __init__(
        self,
        plan: Plan,
        splits: Splits,
        evaluator: PromptEvaluator,
        proposer: Proposer,
        on_message: MessageCallback,
    ) -> None:
        config = plan.project.config
        assert config.adaptation
        self._policy = config
        self._max_iterations = config.adaptation.max_proposals
        self._train_ids, self._validation_ids = splits.train, splits.validation
        self._evaluator = evaluator
        self._proposer = proposer
        self._on_message = on_message
        self._iteration_call_count = 2 * _MINIBATCH_SIZE + len(splits.validation)
        initial_call_count = 2 * len(splits.train) + len(splits.validation)
        self.max_call_count = min(
            MAX_CALL_RATIO * plan.planned_call_count,
            initial_call_count + self._max_iterations * self._iteration_call_count,
        )

    async def find_best_prompt(self) -> str:
        """Return the prompt with the best validation score. The original wins a tie."""
        self._train_results = await self._evaluator.compare_with_baseline(self._train_ids)
        if not (failing_ids := self._select_failing_cases(self._train_results)):
            self._on_message("The candidate fails no train case, so there is nothing to repair.")
            return self._evaluator.original_prompt
        self._on_message(f"Searching from {format_count(len(failing_ids), 'failing train case')}.")
        self._patterns = describe_patterns(self._train_results, self._policy)
        for pattern in self._patterns:
            self._on_message(f"Pattern in the regressions: {pattern}.")
        return await run_in_thread(partial(self._run_gepa, failing_ids))

    async def evaluate_batch(
        self, prompt: str, case_ids: list[str], *, capture_traces: bool
    ) -> EvaluationBatch[Any, Any]:
        results = await self._evaluator.evaluate_prompt(prompt, case_ids)
        outcomes = self._evaluator.compute_outcomes(results)
        scores = [outcomes[case_id].score for case_id in case_ids]
        # gepa also requests traces for validation batches, which the proposer must never see.
        if not (capture_traces and set(case_ids) <= set(self._train_ids)):
            return EvaluationBatch(list(case_ids), scores)
        cases = list(map(self._evaluator.read_case, case_ids))
        examples = build_examples(cases, results, self._train_results)
        return EvaluationBatch(list(case_ids), scores, examples)

    async def propose_components(
        self, prompt: str, examples: Sequence[Mapping[str, Any]]
    ) -> _Components:
        """Return the next prompt to try, or no component if the proposal breaks a constraint."""
        proposal = await self._proposer.propose_prompt(prompt, examples, self._patterns)
        outcome = f"rejected, since {proposal.violation}" if proposal.violation else "evaluating"
        self._on_message(f"Proposal {len(self._proposer.proposals)}: {outcome}.")
        return {} if proposal.violation else {_COMPONENT: proposal.prompt}

    async def report_validation(self, is_original: bool, score: float) -> None:
        name = "Original prompt" if is_original else f"Proposal {len(self._proposer.proposals)}"
        self._on_message(f"{name}: {format_score(score)} on the validation split.")

    def _select_failing_cases(self, results: Results) -> list[str]:
        """Return the cases that regressed, or if there are none, those with an imperfect score."""
        baseline = self._evaluator.compute_outcomes(results, BASELINE)
        scores = {
            case_id: outcome.score
            for case_id, outcome in self._evaluator.compute_outcomes(results).items()
        }
        regressed = [case_id for case_id in baseline if scores[case_id] < baseline[case_id].score]
        return regressed or [case_id for case_id, score in scores.items() if score < 1]

    def _run_gepa(self, failing_ids: list[str], await_in_caller: AwaitInCaller) -> str:
        adapter: Any = _Adapter(self, await_in_caller)
        result: GEPAResult[Any, Any] = optimize(
            {_COMPONENT: self._evaluator.original_prompt},
            failing_ids,
            self._validation_ids,
            adapter=adapter,
            reflection_minibatch_size=min(_MINIBATCH_SIZE, len(failing_ids)),
            stop_callbacks=self._should_stop,
            logger=adapter,
            callbacks=[adapter],
            track_best_outputs=False,
            seed=self._policy.decision.seed,
        )
        return result.candidates[result.best_idx][_COMPONENT]

    def _should_stop(self, gepa_state: GEPAState[Any, Any]) -> bool:
        """Stop before an iteration that could exceed a limit. gepa's own limit is checked after."""
        return (
            gepa_state.i + 1 >= self._max_iterations
            or self._evaluator.requested_count + self._iteration_call_count > self.max_call_count
            or max(gepa_state.program_full_scores_val_set) >= 1
        )


class _Adapter:
    """gepa's adapter, logger and callback protocols. Its methods run in gepa's thread."""

    def __init__(self, search: PromptSearch, await_in_caller: AwaitInCaller) -> None:
        self._search = search
        self._await = await_in_caller

    def evaluate(
        self, batch: list[str], candidate: _Components, capture_traces: bool = False
    ) -> EvaluationBatch[Any, Any]:
        prompt = candidate[_COMPONENT]
        return self._await(
            lambda: self._search.evaluate_batch(prompt, batch, capture_traces=capture_traces)
        )

    def make_reflective_dataset(
        self, _candidate: _Components, batch: EvaluationBatch[Any, Any], _names: list[str]
    ) -> _Examples:
        return {_COMPONENT: batch.trajectories or []}

    def propose_new_texts(
        self, candidate: _Components, examples: _Examples, _names: list[str]
    ) -> _Components:
        return self._await(
            lambda: self._search.propose_components(candidate[_COMPONENT], examples[_COMPONENT])
        )

    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        is_original, score = event["candidate_idx"] == 0, event["average_score"]
        self._await(lambda: self._search.report_validation(is_original, score))

    def log(self, message: str) -> None:
        """Discard gepa's log, which goes to standard output by default."""

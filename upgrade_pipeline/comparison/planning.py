"""The execution plan of a comparison, validated before any billed call."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from upgrade_pipeline.comparison.arms import (
    ArmPlanner,
    PlannedArm,
    assign_cache_scopes,
    list_shared_file_notes,
    plan_recorded_arm,
)
from upgrade_pipeline.comparison.candidates import resolve_candidates
from upgrade_pipeline.comparison.promoted_baseline import has_current_scores
from upgrade_pipeline.comparison.recorded_baseline import plan_production_arm
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.comparison.subset import resolve_subset
from upgrade_pipeline.comparison.validation import check_metrics, check_request
from upgrade_pipeline.config.loader import load_prices
from upgrade_pipeline.config.schema.models import ArmConfig
from upgrade_pipeline.config.schema.pricing import Prices
from upgrade_pipeline.datasets.cases.loading import Dataset, load_dataset
from upgrade_pipeline.datasets.cases.spool import CaseSpool
from upgrade_pipeline.decision.gates.evaluation import check_gate_names
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.case import (
    build_summary_frame,
    compute_dataset_version,
)
from upgrade_pipeline.domain.provenance import CallCounts, CaseSubset, JudgeInfo, Provenance
from upgrade_pipeline.domain.release import ReleaseState
from upgrade_pipeline.domain.results import BASELINE, CALLS, CANDIDATE, SCORES
from upgrade_pipeline.evaluators.registry import Evaluators
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.project import Project, load_project
from upgrade_pipeline.redaction import register_secrets
from upgrade_pipeline.releases.baseline_arm import select_baseline_results
from upgrade_pipeline.storage.snapshots import read_snapshot_cases


@dataclass(frozen=True)
class Plan:
    project: Project
    request: RunRequest
    cases: CaseSpool
    """Sorted by id."""
    case_frame: pl.DataFrame
    """The rows of `cases`, without their text."""
    arms: list[PlannedArm]
    evaluators: Evaluators
    prices: Prices
    release_state: ReleaseState
    recorded_calls: pl.DataFrame
    """The promoted baseline's stored results, for cases that need no new baseline call."""
    recorded_scores: pl.DataFrame
    notes: list[str]
    comparison_id: str | None = None
    """None for an estimate."""
    subset: CaseSubset | None = None

    @cached_property
    def selected_case_ids(self) -> set[str]:
        """The cases to run. `cases` keeps the others, so that cache keys match a full run's."""
        return set(self.subset.example_ids if self.subset else self.case_frame["example_id"])

    @cached_property
    def dataset_version(self) -> str:
        return compute_dataset_version(self.case_frame)

    def read_inputs(self, case_index: int) -> str:
        """Return the inputs of the case at `case_index` as JSON."""
        return self.cases.read_text(case_index)[0]

    @cached_property
    def input_keys(self) -> list[str]:
        """Cache key prefixes from input content, not id or position. Duplicates are numbered."""
        occurrence_counts: Counter[str] = Counter()
        keys = []
        for input_hash in self.case_frame["input_hash"]:
            keys.append(f"{input_hash}.{occurrence_counts[input_hash]}.")
            occurrence_counts[input_hash] += 1
        return keys

    def format_cache_key(self, case_index: int, repeat: int) -> str:
        return f"{self.input_keys[case_index]}{repeat}"

    def drop_recorded_results(self) -> Plan:
        """Return this plan for a sample that consists of new calls only."""
        return replace(
            self,
            recorded_calls=self.recorded_calls.clear(),
            recorded_scores=self.recorded_scores.clear(),
        )

    @cached_property
    def recorded_case_ids(self) -> set[str]:
        return set(self.recorded_calls["example_id"])

    @property
    def judge(self) -> JudgeInfo | None:
        """The judge, or None if this comparison does not call it (it may be only for `shadow`)."""
        is_used = self.evaluators.judge_metrics or self.project.config.behavior.pairwise.enabled
        return self.evaluators.judge if is_used else None

    def has_call(self, call_key: CallKey) -> bool:
        """Return False for a baseline call that recorded results replace."""
        if call_key.arm != BASELINE:
            return True
        if self.arms[0].is_production_sample:
            return call_key.repeat == 0
        return call_key.case_id not in self.recorded_case_ids

    @property
    def planned_call_count(self) -> int:
        repeats, case_count = self.project.config.repeats, len(self.selected_case_ids)
        sampled_count = case_count * self.arms[0].is_production_sample
        live_count = case_count * len(self.arms) - len(self.recorded_case_ids) - sampled_count
        return live_count * repeats + sampled_count + self.recorded_calls.height

    def build_provenance(self) -> Provenance:
        """Return what is known about the comparison before its first call."""
        return Provenance(
            comparison_id=self.comparison_id or "",
            created_at=datetime.now(UTC),
            kind="aa" if self.request.aa else "run",
            project=self.project.name,
            dataset=self.project.config.dataset or "",
            dataset_version=self.dataset_version,
            repeats=self.project.config.repeats,
            arms=[arm.record for arm in self.arms],
            judge=self.judge,
            calls=CallCounts(planned=self.planned_call_count),
            subset=self.subset,
            notes=self.notes,
        )


def build_plan(
    project: Project,
    request: RunRequest,
    comparison_id: str | None = None,
    dataset_version: str | None = None,
) -> Plan:
    """Build and validate the plan for `request`. To resume, name the stored `dataset_version`."""
    project, commit = _resolve_project(project, request)
    config = project.config.override_decision(mode=request.mode, objective=request.objective)
    if request.only is not None:  # A subset checks no gate, so it must not pay for latency samples.
        gates = config.gates.model_copy(update={"max_p95_increase": None})
        config = config.model_copy(update={"gates": gates})
    project = replace(project, config=config)
    register_secrets(os.environ)
    planner = ArmPlanner(project, commit)
    arm_configs = _resolve_arm_configs(project, request)
    if not config.has_pairwise_primary:
        project.require_setting(config.evaluators, "evaluators", "evaluators: [exact_match]")
    project.require_setting(
        config.metrics.primary, "metrics.primary", "metrics: {primary: exact_match}"
    )

    if dataset_version is None:
        dataset = load_dataset(project, project.store)
    else:
        dataset = Dataset(CaseSpool(read_snapshot_cases(project.store, dataset_version)), [])
    cases, notes = dataset.cases, list(dataset.notes)
    cases.sort_by_id()
    case_frame = build_summary_frame(cases.entries)
    evaluators = Evaluators(project, config.evaluators)
    check_metrics(project, evaluators, cases)
    check_gate_names(case_frame, config)
    subset = (
        None if request.only is None else resolve_subset(project.store, request.only, case_frame)
    )

    release_state = project.releases.load_state()
    recorded = CALLS.to_frame(), SCORES.to_frame()
    if BASELINE in arm_configs:
        baseline = planner.plan_arm(BASELINE, arm_configs.pop(BASELINE), request.baseline_ref)
    elif config.baseline == "recorded":
        baseline, note = plan_production_arm(project, request, cases)
        notes.append(note)
    else:
        release = release_state.release
        if release is None:
            raise project.build_config_error(
                "baseline",
                "nothing has been promoted yet. Name a model here, run, and then `promote`.",
            )
        if not (request.aa or request.no_cache) and has_current_scores(
            project, release, evaluators
        ):
            recorded = select_baseline_results(release_state, case_frame)
        is_fully_recorded = recorded[0]["example_id"].n_unique() == len(cases)
        if subset:
            is_selected = pl.col("example_id").is_in(subset.example_ids)
            recorded = recorded[0].filter(is_selected), recorded[1].filter(is_selected)
        if is_fully_recorded and config.gates.max_p95_increase is None:
            # No baseline call is needed, so skip loading the release's code, which a CI checkout
            # may lack.
            baseline = plan_recorded_arm(release)
        else:
            baseline = planner.plan_promoted_arm(
                release, credential_source=next(iter(arm_configs.values()))
            )
    if request.aa:
        baseline_copy = baseline.record.model_copy(update={"arm": CANDIDATE, "release": None})
        candidates = [replace(baseline, record=baseline_copy)]
    else:
        candidates = [
            planner.plan_arm(name, arm_config) for name, arm_config in arm_configs.items()
        ]

    arms = assign_cache_scopes([baseline, *candidates])
    prices = load_prices(project)
    plan = Plan(
        project,
        request,
        cases,
        case_frame,
        arms,
        evaluators,
        prices,
        release_state,
        *recorded,
        notes + list_shared_file_notes(arms),
        comparison_id,
        subset=subset,
    )
    check_request(plan)
    return plan


def compute_content_fingerprint(project: Project, request: RunRequest) -> str:
    """Return a hash that matches between copies of `project` only if they compare identically."""
    plan = build_plan(project, request)
    arms = [arm.record.fingerprint for arm in plan.arms]
    release_state = plan.release_state.release, plan.release_state.sign_offs
    config = plan.project.config.model_dump(mode="json")
    return compute_content_hash(
        config, plan.dataset_version, arms, plan.evaluators.versions, release_state
    )


def _resolve_project(project: Project, request: RunRequest) -> tuple[Project, str | None]:
    if request.candidate_ref is None:
        return project, None
    tree = project.checkouts.check_out(request.candidate_ref)
    exported_project = load_project(tree.root / project.config_path.name)
    return replace(exported_project, exported_from=project.original_root), tree.commit


def _resolve_arm_configs(project: Project, request: RunRequest) -> dict[str, ArmConfig]:
    """Return each arm's config by name, omitting a promoted or recorded baseline."""
    config = project.config
    baseline = project.require_setting(config.baseline, "baseline", "baseline: {model: MODEL}")
    arm_configs = {BASELINE: baseline} if isinstance(baseline, ArmConfig) else {}
    return arm_configs | resolve_candidates(project, request)

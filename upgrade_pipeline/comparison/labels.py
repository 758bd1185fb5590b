"""Matches human labels to the answers of a comparison, by content."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import polars as pl

from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC
from upgrade_pipeline.datasets.label_rows import LabelRow, LabelSource, read_label_rows
from upgrade_pipeline.decision.score_matrix import TIE_PREFERENCE
from upgrade_pipeline.domain.label import LABELLED_PAIRS, HumanLabel
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.domain.results import BASELINE, TEXT_REFERENCE, Results, conform_to_schema
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.hashing import compute_content_hash

MIN_CARRIED_PAIRS = 10
"""Labels from other comparisons apply from this many pairs. Fewer are a chance overlap."""
_SIDES = ("baseline", "candidate")


class AnswerPairs:
    """The answers that people can label: each case's first repeat, for baseline and candidate.

    `frame` has a row per candidate arm and case. `baseline_id` and `candidate_id` are the label
    ids, null for a call with no answer. For a preference, both are the id of the pair.
    """

    def __init__(self, results: Results, provenance: Provenance, spec: MetricSpec) -> None:
        self.results, self.provenance, self.spec = results, provenance, spec
        self.is_pairwise = spec.name == PAIRWISE_METRIC
        calls = results.calls.sort("repeat").unique(["arm", "example_id"], keep="first")
        has_text = pl.any_horizontal(pl.col("answer", "output", "text_part").is_not_null())
        self._calls = calls.filter(status="ok").with_columns(has_text=has_text.any().over("arm"))
        answers = pl.DataFrame(
            self._generate_answer_ids(), ["arm", "example_id", "id"], orient="row"
        ).cast(pl.String)
        pairs = calls.filter(pl.col("arm") != BASELINE).select("arm", "example_id")
        baseline = answers.filter(arm=BASELINE).select("example_id", baseline_id="id")
        pairs = pairs.join(baseline, "example_id", "left").join(
            answers.rename({"id": "candidate_id"}), ["arm", "example_id"], "left"
        )
        draws = [compute_content_hash("label", case_id) for case_id in pairs["example_id"]]
        self.frame = pairs.with_columns(
            draw=pl.Series(draws, dtype=pl.String),
            is_equal=pl.col("baseline_id").eq_missing(pl.col("candidate_id")),
            # The ids are hashes, so their order is a random order that a reload preserves.
            is_candidate_first=pl.col("candidate_id") < pl.col("baseline_id"),
        )
        if self.is_pairwise:
            pair_ids = pl.Series(
                map(_build_pair_id, pairs["baseline_id"], pairs["candidate_id"], strict=True)
            )
            self.frame = self.frame.with_columns(
                baseline_id=pair_ids.cast(pl.String), candidate_id=pair_ids.cast(pl.String)
            )
        self._populations = {
            arm: compute_content_hash(sorted(rows["id"]))
            for (arm,), rows in answers.group_by("arm")
        }

    def list_textless_arms(self) -> list[str]:
        return self._calls.filter(~pl.col("has_text"))["arm"].unique().sort().to_list()

    def load_answers(self, arm: str, case_ids: Sequence[str]) -> dict[str, str]:
        """Return the text that people label, by case id, for the calls of `arm` that have one."""
        calls = self._calls.filter(pl.col("example_id").is_in(case_ids), arm=arm)
        return dict(self._load_text(calls).select("example_id", "text").iter_rows())

    def join_labels(self, labels: Sequence[HumanLabel]) -> pl.DataFrame:
        """Return the `LABELLED_PAIRS` frame for `labels`, the current record of each answer."""
        schema = {"id": pl.String, "status": pl.String, "label": pl.Float64, "sample": pl.String}
        records = pl.DataFrame(
            [(label.label_id, label.status, label.label, label.population) for label in labels],
            schema,
            orient="row",
        )
        frame = self.frame
        for side in _SIDES:
            frame = frame.join(
                records.select(pl.all().name.prefix(f"{side}_")), f"{side}_id", "left"
            )
        has_no_answer = [pl.col(f"{side}_id").is_null() for side in _SIDES]
        statuses = [pl.col(f"{side}_status") for side in _SIDES]
        populations = list(self._populations.values())
        is_user_sampled = [pl.col(f"{side}_sample").is_in(populations) for side in _SIDES]

        def holds_for_answers(conditions: Sequence[pl.Expr]) -> pl.Expr:
            return pl.all_horizontal(
                map(pl.Expr.or_, conditions, has_no_answer, strict=True)
            ).fill_null(False)

        frame = frame.with_columns(
            is_drawn=holds_for_answers([status.is_not_null() for status in statuses]),
            is_skipped=pl.any_horizontal(status.eq_missing("skipped") for status in statuses),
            is_user_sampled=holds_for_answers(is_user_sampled),
        )
        if self.is_pairwise:
            label = pl.col("candidate_label")
            frame = frame.with_columns(
                baseline_label=pl.lit(TIE_PREFERENCE),
                candidate_label=pl.when("is_candidate_first").then(label).otherwise(1 - label),
            )
        return conform_to_schema(frame, LABELLED_PAIRS)

    def attach_labels(self, labels: Sequence[HumanLabel]) -> Results:
        """Return the results, with `labels` if enough of them are for these answers."""
        frame = self.join_labels(labels)
        has_own_labels = any(
            label.status == "labelled" and label.comparison_id == self.provenance.comparison_id
            for label in labels
        )
        are_applicable = has_own_labels or count_labelled_pairs(frame) >= MIN_CARRIED_PAIRS
        return replace(self.results, labels=frame if are_applicable else None)

    def read_labels(
        self, source: LabelSource, known_labels: Sequence[HumanLabel] = ()
    ) -> list[HumanLabel]:
        """Return the labels in `source`. Several rows for one answer are averaged.

        `known_labels` identify exported answers that are not in this comparison.
        """
        rows = read_label_rows(source, self.spec)
        templates = {label.label_id: label for label in known_labels}
        keys_by_id, ids_by_key = self._index_answers()
        values: dict[str, list[float]] = defaultdict(list)
        for row in rows:
            if row.label_id:
                if row.label_id in keys_by_id:
                    arm, case_id = keys_by_id[row.label_id]
                    templates[row.label_id] = self.create_label(row.label_id, arm, case_id)
                elif row.label_id not in templates:
                    raise UsageError(
                        f'{row.location}: label_id "{row.label_id}" is no answer of comparison '
                        f"{self.provenance.comparison_id}. Restore the cell, or import the file "
                        "into the comparison that it was exported from."
                    )
                values[row.label_id].append(row.label)
                continue
            for arm in self._match_arms(row):
                if answer := ids_by_key.get((arm, row.example_id or "")):
                    label_id, is_reversed = answer
                    template = self.create_label(label_id, arm, row.example_id or "")
                    population = {"population": self._populations[arm]}
                    templates[label_id] = template.model_copy(update=population)
                    values[label_id].append(1 - row.label if is_reversed else row.label)
        if not values:
            models = ", ".join(dict.fromkeys(arm.model for arm in self.provenance.arms))
            raise UsageError(
                f"{rows[0].location}: no label is for an answer of {models}. This one is for "
                f'"{rows[0].model}". Write each model as the results do.'
            )
        return [
            HumanLabel(
                **templates[label_id].model_dump(exclude={"status", "label", "created_at"}),
                label=fmean(labels),
            )
            for label_id, labels in values.items()
        ]

    def create_label(self, label_id: str, arm: str, case_id: str) -> HumanLabel:
        """Return the record of an answer that has been drawn, and has no label yet."""
        return HumanLabel(
            label_id=label_id,
            metric=self.spec.name,
            example_id=case_id,
            status="drawn",
            comparison_id=self.provenance.comparison_id,
            arm=arm,
        )

    def _index_answers(
        self,
    ) -> tuple[dict[str, tuple[str, str]], dict[tuple[str, str], tuple[str, bool]]]:
        """Return (arm, case id) by label id, and the reverse with whether the arm is second."""
        keys_by_id, ids_by_key = {}, {}
        for pair in self.frame.iter_rows(named=True):
            for side, arm in zip(_SIDES, (BASELINE, pair["arm"]), strict=True):
                if label_id := pair[f"{side}_id"]:
                    is_second = pair["is_candidate_first"] == (side == "baseline")
                    keys_by_id[label_id] = arm, pair["example_id"]
                    ids_by_key[arm, pair["example_id"]] = label_id, self.is_pairwise and is_second
        return keys_by_id, ids_by_key

    def _match_arms(self, row: LabelRow) -> list[str]:
        """Return the arm whose first repeat `row` labels, if it is in this comparison."""
        name = (row.model or "").casefold()
        arms = [arm.arm for arm in self.provenance.arms if arm.arm.casefold() == name] or [
            arm.arm for arm in self.provenance.arms if arm.model.casefold() == name
        ]
        if len(arms) > 1:
            raise UsageError(
                f'{row.location}: several arms run "{row.model}". Under model, write the arm: '
                f"{' or '.join(arms)}."
            )
        if arms and row.example_id not in self._case_ids:
            raise UsageError(
                f'{row.location}: the results have no example "{row.example_id}". '
                f"{suggest_closest_name(row.example_id or '', self._case_ids)}"
            )
        return [
            arm
            for arm in arms
            if row.repeat in (None, self._first_repeats.get((arm, row.example_id)))
        ]

    @cached_property
    def _case_ids(self) -> set[str]:
        return set(self.results.cases["example_id"])

    @cached_property
    def _first_repeats(self) -> dict[tuple[str, str | None], str]:
        keys = self._calls.select("arm", "example_id", "repeat").iter_rows()
        return {(arm, case_id): str(repeat) for arm, case_id, repeat in keys}

    def _generate_answer_ids(self) -> Iterator[tuple[str, str, str]]:
        """Yield (arm, case id, label id) for each answer, holding one part of text at a time."""
        cases = self.results.cases.select("example_id", pl.coalesce("input_hash", "inputs"))
        input_hashes = dict(cases.iter_rows())
        for _, calls in self._calls.group_by("text_part"):
            rows = self._load_text(calls).select("arm", "example_id", "has_text", "text")
            for arm, case_id, has_text, text in rows.iter_rows():
                # Without its text, an answer cannot be recognized in another arm or comparison.
                answer = text.strip() if has_text else [self.provenance.comparison_id, arm]
                key = self.spec.name, self.spec.bounds, case_id, input_hashes[case_id], answer
                yield arm, case_id, _format_label_id(compute_content_hash(*key))

    def _load_text(self, calls: pl.DataFrame) -> pl.DataFrame:
        columns = "arm", "example_id", "has_text", "answer", "output", "tool_calls"
        calls = self.results.load_call_text(calls.select(*columns, *TEXT_REFERENCE))
        tool_calls = "Tool calls: " + pl.col("tool_calls").replace("[]", None)
        parts = [pl.coalesce("answer", "output"), tool_calls]
        return calls.with_columns(text=pl.concat_str(parts, separator="\n\n", ignore_nulls=True))


def attach_labels(
    results: Results, provenance: Provenance, spec: MetricSpec, labels: Sequence[HumanLabel]
) -> Results:
    """Return `results` with those of the stored `labels` that apply. Reads no text without any."""
    if not any(label.metric == spec.name and label.status == "labelled" for label in labels):
        return results
    return AnswerPairs(results, provenance, spec).attach_labels(labels)


def count_labelled_pairs(pairs: pl.DataFrame, *, include_equal: bool = False) -> int:
    """Return the most cases in `pairs` that have labels for the baseline and one candidate."""
    labelled = pairs.drop_nulls(["baseline_label", "candidate_label"])
    arms = labelled.filter(~pl.col("is_equal") | include_equal)["arm"]
    return max(arms.unique_counts().to_list(), default=0)


def _format_label_id(digest: str) -> str:
    """Prefix `digest` with a letter, so that no spreadsheet converts it to a number."""
    return f"h{digest}"


def _build_pair_id(*answer_ids: str | None) -> str | None:
    if None in answer_ids:
        return None
    return _format_label_id(compute_content_hash(sorted(map(str, answer_ids))))

"""The Python API: `compare`, and the report that it returns."""

from collections.abc import Iterable, Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, get_args

import polars as pl

from upgrade_pipeline.comparison.recorded.compare import (
    compare_sources,
)
from upgrade_pipeline.comparison.recorded.policy import (
    PolicyOverrides,
)
from upgrade_pipeline.config.loader import load_prices
from upgrade_pipeline.config.schema.policy import ModeSetting
from upgrade_pipeline.config.schema.root import Config
from upgrade_pipeline.domain.report import Objective
from upgrade_pipeline.domain.report import Report as ReportRecord
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.project import load_project

if TYPE_CHECKING:
    from upgrade_pipeline.reporting.renderers.notebook import Frames


ResultSource = pl.DataFrame | str | PathLike[str]


class Report(ReportRecord):
    """A comparison's report, with its tables as frames and a display for notebooks."""

    @property
    def tables(self) -> Frames:
        """Polars frames: `.metrics`, `.slices`, `.flips`, `.reasons` and `.gates`."""
        from upgrade_pipeline.reporting.renderers.notebook import build_frames

        return build_frames(self)

    def _repr_html_(self) -> str:
        from upgrade_pipeline.reporting.renderers.notebook import render_notebook

        return render_notebook(self)


def compare(
    results: ResultSource,
    candidate_results: ResultSource | None = None,
    *,
    baseline: str | None = None,
    candidate: str | Sequence[str] | None = None,
    primary: str | None = None,
    guardrails: str | Sequence[str] = (),
    margin: float | None = None,
    mode: ModeSetting | None = None,
    objective: Objective | None = None,
    labels: ResultSource | None = None,
    config: str | PathLike[str] | None = None,
) -> Report:
    """Compare models on recorded results. Writes nothing and calls no model.

    `results` holds both models, or only the baseline when `candidate_results` is given.
    Several models as `candidate` are ranked by verdict and then by `objective`.
    `labels` has human labels for a random sample of the cases, which correct the primary metric.
    `config` names a config file to take gates, roles, ranges and prices from.
    """
    raw_sources = [results] if candidate_results is None else [results, candidate_results]
    sources = [_normalize_source(source) for source in raw_sources]
    for name, value in (("baseline", baseline), ("primary", primary)):
        _check_type(name, value, str | None, "a name, as text")
    _check_type("margin", margin, Real | None, "a number, such as -0.02")
    _check_type("config", config, str | PathLike | None, "the path of a config file")
    _check_choice("mode", mode, get_args(ModeSetting))
    _check_choice("objective", objective, get_args(Objective))
    candidates = [] if candidate is None else _parse_names("candidate", candidate, "a model")
    guardrail_names = _parse_names("guardrails", guardrails, "a metric")
    overrides = PolicyOverrides(primary, guardrail_names, margin, mode, objective)
    project = None if config is None else load_project(Path(config))
    settings, prices = (project.config, load_prices(project)) if project else (Config(), {})
    report = compare_sources(
        sources,
        settings,
        prices,
        overrides,
        baseline=baseline,
        candidates=candidates,
        labels=None if labels is None else _normalize_source(labels, "labels"),
    )
    return Report.model_construct(**vars(report))


def _check_type(
    name: str, value: object, expected_type: type | UnionType, expected_description: str
) -> None:
    if not isinstance(value, expected_type):
        raise UsageError(
            f"{name} has the type {type(value).__name__}. Give {expected_description}."
        )


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{name} is {value!r}. Give one of: {', '.join(choices)}.")


def _parse_names(parameter: str, value: str | Iterable[str], kind: str) -> list[str]:
    _check_type(parameter, value, Iterable, f"{kind}'s name, or a list of them")
    names = [value] if isinstance(value, str) else list(value)
    for name in names:
        _check_type(f"An item of {parameter}", name, str, "its name, as text")
    return names


def _normalize_source(source: object, name: str = "results") -> pl.DataFrame | Path:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, str | PathLike):
        return Path(source)
    raise UsageError(
        f"{name.capitalize()} must be a polars DataFrame or a path, not {type(source).__module__}."
        f"{type(source).__name__}. Convert them, as in `polars.DataFrame({name})`."
    )

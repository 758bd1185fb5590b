"""Resolves each arm of a comparison: its target, prompt, source tree and fingerprint."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from upgrade_pipeline.config.loader import load_config
from upgrade_pipeline.config.prompts import find_prompt
from upgrade_pipeline.config.schema.models import ArmConfig
from upgrade_pipeline.config.schema.targets import TargetSpec
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.release import Release
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.reading import read_text
from upgrade_pipeline.formatting import format_list
from upgrade_pipeline.project import Project
from upgrade_pipeline.providers.base import Endpoint
from upgrade_pipeline.providers.registry import resolve_base_url
from upgrade_pipeline.redaction import MASK, build_storable_params, build_storable_url
from upgrade_pipeline.releases.baseline_arm import find_release_commits
from upgrade_pipeline.targets.base import Target, TargetDefinition, TargetSettings
from upgrade_pipeline.targets.recorded import RecordedTarget
from upgrade_pipeline.targets.registry import create_target
from upgrade_pipeline.user_code.fingerprint import SourceTree
from upgrade_pipeline.user_code.git import get_commit_if_clean
from upgrade_pipeline.user_code.project_files import build_exclusions, list_changed_files


@dataclass(frozen=True)
class PlannedArm:
    record: Arm
    settings: TargetSettings
    target: Target
    cache_scope: str = ""
    """The journal scope of the arm's calls."""
    is_production_sample: bool = False
    """Whether its results are the cases' recorded outputs, one a case."""

    @property
    def name(self) -> str:
        return self.record.arm


class ArmPlanner:
    def __init__(self, project: Project, commit: str | None) -> None:
        """`commit` is the commit that `project` was exported from, if any."""
        self._project = project
        self._project_tree = self._find_tree(commit)
        for path in project.config.target_paths:
            if not self._project_tree.find_files([path]):
                raise project.build_config_error(
                    "target_paths", f'"{path}" matches no file. Correct the path.'
                )

    def plan_arm(
        self,
        name: str,
        config: ArmConfig,
        ref: str | None = None,
        *,
        prompt_text: str | None = None,
    ) -> PlannedArm:
        """Resolve arm `name` from `config`, with the files at `ref` if it is set.

        `prompt_text` replaces the text of the arm's prompt file.
        """
        project, tree = self._project, self._find_tree(ref) if ref else self._project_tree
        spec = project.require_setting(
            config.target or project.config.target, "target", "target: app:run"
        )
        prompt_file = self._find_prompt(name, config, tree)
        if prompt_text is None:
            prompt_text = read_text(prompt_file) if prompt_file else ""
        settings = TargetSettings(config.model, prompt_text, config.params)
        endpoint = self._resolve_endpoint(name, config, spec)
        shared_python = project.config.target and project.config.target.python
        target = create_target(
            TargetDefinition(
                project,
                name,
                f"{name}.target" if config.target else "target",
                spec,
                settings,
                tree,
                project.checkouts,
                endpoint,
                has_own_interpreter=spec.python not in (None, shared_python),
            )
        )
        url = resolve_base_url(endpoint) if endpoint else None
        sources = [*target.source_files, *filter(None, [prompt_file])]
        record = Arm(
            arm=name,
            model=config.model,
            prompt=config.prompt,
            params=build_storable_params(config.params),
            provider=endpoint.provider if endpoint else None,
            base_url=url and build_storable_url(url),
            api_key_env=config.api_key_env,
            target=target.label,
            is_versioned=target.capabilities.is_versioned,
            fingerprint=target.fingerprint,
            commit=tree.commit or self._find_commit(target, sources or [project.config_path]),
        )
        return PlannedArm(record, settings, target)

    def _find_commit(self, target: Target, sources: list[Path]) -> str | None:
        """Return HEAD if it has `sources`, and every other tracked file that an app may read."""
        tree, runtime = self._project_tree, target.runtime
        commit = get_commit_if_clean(tree.root, sources)
        if commit and runtime and target.capabilities.runs_from_checkout:
            changed = list_changed_files(tree.root, tree.top, commit)
            return commit if all(map(runtime.exclusions.is_exempt, changed)) else None
        return commit

    def plan_promoted_arm(self, release: Release, credential_source: ArmConfig) -> PlannedArm:
        """Plan the arm of `release`, on files and a target that match its fingerprint."""
        release_arm = release.arm
        params = self._restore_params(release, credential_source)
        url = (
            credential_source.base_url
            if MASK in (release_arm.base_url or "")
            else release_arm.base_url
        )
        settings = release_arm.model_dump(include={"model", "prompt", "provider", "api_key_env"})
        for ref in self._list_release_refs(release):
            for spec in (None, *filter(None, [credential_source.target])):
                config = ArmConfig(**settings, params=params, base_url=url, target=spec)
                try:
                    arm = self.plan_arm(BASELINE, config, ref)
                except UsageError:
                    continue
                if arm.record.fingerprint == release_arm.fingerprint:
                    return replace(arm, record=build_baseline_arm(release))
        raise UsageError(
            f"Some cases must run on the promoted release {release.name}, but neither the working "
            "tree nor a commit in this clone has its target, code, prompt and params. Fetch the "
            "full history (fetch-depth: 0), or name the baseline's model and prompt in the config."
        )

    def _load_committed_arms(self, release: Release) -> Iterator[ArmConfig]:
        """Yield the arms in the config at each commit that may hold `release`."""
        for commit in find_release_commits(self._project, release):
            with suppress(UsageError):
                path = self._find_tree(commit).root / self._project.config_path.name
                yield from load_config(path).arm_configs

    def _restore_params(self, release: Release, current_arm: ArmConfig) -> Json:
        """Return the params of `release`, with a config's value in place of each stored hash."""

        def restore_value(name: str, stored_value: object) -> object:
            arms = chain([current_arm], self._load_committed_arms(release))
            values = (arm.params.get(name) for arm in arms)
            return next(
                (value for value in values if build_storable_params(value, name) == stored_value),
                current_arm.params.get(name),
            )

        return {
            name: restore_value(name, value) if MASK in str(value) else value
            for name, value in release.arm.params.items()
        }

    def _list_release_refs(self, release: Release) -> Iterator[str | None]:
        """Yield where `release` may run, with None for the project's own tree.

        A fingerprint omits data files, so that tree comes first only if it has the commit's.
        """
        commits = find_release_commits(self._project, release)
        if commits and self._has_other_files(commits[0]):
            yield from (*commits, None)
        else:
            yield from (None, *commits)

    def _has_other_files(self, commit: str) -> bool:
        tree, exclusions = self._project_tree, build_exclusions(self._project)
        names = list_changed_files(tree.root, tree.top, commit)
        return not all(map(exclusions.is_product_file, names))

    def _find_tree(self, ref: str | None) -> SourceTree:
        if ref is None:
            return SourceTree.from_root(self._project.root)
        return self._project.checkouts.check_out(ref)

    def _find_prompt(self, name: str, config: ArmConfig, tree: SourceTree) -> Path | None:
        try:
            return find_prompt(tree.root, config.prompt) if config.prompt else None
        except UsageError as error:
            location_prefix = f"at commit {tree.commit[:10]}: " if tree.commit else ""
            raise self._project.build_config_error(
                f"{name}.prompt", f"{location_prefix}{error}"
            ) from None

    def _resolve_endpoint(self, name: str, config: ArmConfig, spec: TargetSpec) -> Endpoint | None:
        if spec.builtin:
            return Endpoint(config.provider or spec.builtin, config.base_url, config.api_key_env)
        if config.provider or config.base_url or config.api_key_env:
            raise self._project.build_config_error(
                name,
                "provider, base_url and api_key_env are for built-in targets. "
                "Pass settings to your own target under params.",
            )
        return None


def plan_recorded_arm(release: Release) -> PlannedArm:
    """Return the arm of `release` for a comparison that has all its results, and needs no code."""
    settings = TargetSettings(release.arm.model, "", {})
    return PlannedArm(build_baseline_arm(release), settings, RecordedTarget(release.arm))


def list_shared_file_notes(arms: list[PlannedArm]) -> list[str]:
    """Return a note for each of `arms` that runs at a commit with files from the working tree."""
    trees = {arm.name: arm.target.runtime.tree for arm in arms if arm.target.runtime}
    return [
        f"{name} runs at commit {str(tree.commit)[:10]} with the working tree's "
        f"{format_list(tree.shared_files)}, which git ignores. If any is generated from tracked "
        "files, set target.build."
        for name, tree in trees.items()
        if tree.shared_files
    ]


def build_baseline_arm(release: Release) -> Arm:
    return release.arm.model_copy(update={"arm": BASELINE, "release": release.name})


def format_cache_scope(fingerprint: str, duplicate_index: int = 0) -> str:
    return f"arm {fingerprint} {duplicate_index}"


def assign_cache_scopes(arms: list[PlannedArm]) -> list[PlannedArm]:
    """Give each of `arms` its own cache scope, so that identical arms are sampled independently."""
    fingerprints = [arm.record.fingerprint for arm in arms]
    return [
        replace(
            arm,
            cache_scope=format_cache_scope(
                fingerprints[index], fingerprints[:index].count(fingerprints[index])
            ),
        )
        for index, arm in enumerate(arms)
    ]

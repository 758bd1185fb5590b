"""The assets as a server runs them: from the definitions, with UPGRADE_PIPELINE_CONFIG set."""

import dagster as dg
import pytest

from tests.support.projects import Workspace
from upgrade_pipeline.definitions import defs


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path, repeats=2)
    monkeypatch.setenv("UPGRADE_PIPELINE_CONFIG", str(workspace.config_path))
    return workspace


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


def run_compare_job(instance, **options):
    config = {"ops": {"dataset_snapshot": {"config": options}}} if options else None
    return defs.resolve_job_def("compare").execute_in_process(
        config, instance=instance, raise_on_error="max_calls" not in options
    )


def materialize_assets(instance, *names, **options):
    return defs.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=instance, asset_selection=[dg.AssetKey(name) for name in names], **options
    )


def get_asset_metadata(result, name):
    events = [event.materialization for event in result.get_asset_materialization_events()]
    (materialization,) = [event for event in events if event.asset_key == dg.AssetKey(name)]
    return {label: entry.value for label, entry in materialization.metadata.items()}


def test_definitions_load_and_every_asset_is_described():
    dg.Definitions.validate_loadable(defs)
    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}
    assert set(specs) == {
        *("dataset_snapshot", "arm_runs", "judge_scores", "verdict", "report"),
        *("drift_baseline", "shadow_scores", "drift_signals"),
    }
    assert all(spec.description for spec in specs.values())


def test_compare_without_run_config_materializes_every_partition(workspace, instance):
    workspace.update_config(candidate={"model": "wrong-2"})
    result = run_compare_job(instance)

    verdict = get_asset_metadata(result, "verdict")
    assert (verdict["verdict"], verdict["exact_match delta"]) == ("dont_ship", -0.5)
    assert "wrong-2" in get_asset_metadata(result, "report")["report"]
    expected = {
        f"{verdict['comparison_id']}:{arm}:{repeat}"
        for arm in ("baseline", "candidate")
        for repeat in range(2)
    }
    assert set(instance.get_dynamic_partitions("arm_runs")) == expected
    assert instance.get_materialized_partitions(dg.AssetKey("arm_runs")) == expected


def test_single_partition_executes_only_its_missing_calls(workspace, instance):
    run_compare_job(instance, max_calls=40)
    initial_call_count = len(workspace.drain_call_log())
    key = next(
        partition_key
        for partition_key in instance.get_dynamic_partitions("arm_runs")
        if partition_key.endswith("candidate:1")
    )

    materialize_assets(instance, "arm_runs", partition_key=key)
    partition_calls = workspace.drain_call_log()
    assert {line.split()[0] for line in partition_calls} == {"new"}
    assert len(partition_calls) <= 30

    final_result = run_compare_job(instance)
    assert initial_call_count + len(partition_calls) + len(workspace.drain_call_log()) == 120
    assert get_asset_metadata(final_result, "verdict")["verdict"] != "incomplete"


@pytest.mark.parametrize("key", ["nonsense", "../../outside:candidate:0", "{id}:absent:0"])
def test_unknown_partition_key_is_rejected(workspace, instance, key):
    key = key.format(id=get_asset_metadata(run_compare_job(instance), "verdict")["comparison_id"])
    instance.add_dynamic_partitions("arm_runs", [key])
    with pytest.raises(dg.Failure, match="compar"):
        materialize_assets(instance, "arm_runs", partition_key=key)


def test_downstream_asset_uses_latest_comparison(workspace, instance):
    with pytest.raises(dg.Failure, match="Launch the `compare` job first"):
        materialize_assets(instance, "verdict")
    run_compare_job(instance)
    latest = get_asset_metadata(run_compare_job(instance, candidate_model="wrong-2"), "verdict")
    rematerialized = get_asset_metadata(
        materialize_assets(instance, "verdict", "report"), "verdict"
    )
    assert (rematerialized["comparison_id"], rematerialized["verdict"]) == (
        latest["comparison_id"],
        "dont_ship",
    )


def test_each_configured_gate_yields_asset_check_with_case_ids(workspace, instance):
    workspace.update_config(gates={"critical": ["even"], "min_pass": 0.5})
    result = run_compare_job(instance, candidate_model="wrong-10")
    checks = {check.check_name: check for check in result.get_asset_check_evaluations()}
    assert {name: check.passed for name, check in checks.items()} == {
        "critical": False,
        "min_pass": True,
        "ships": False,
    }
    assert sorted(checks["critical"].metadata["cases"].value) == ["q0", "q10", "q20"]
    assert get_asset_metadata(result, "report")["verdict"] == "dont_ship"


def test_materialize_all_cannot_promote(workspace, instance):
    graph = defs.resolve_asset_graph()
    assert dg.AssetKey("drift_baseline") not in graph.materializable_asset_keys
    run_compare_job(instance)
    with pytest.raises(dg.DagsterInvalidConfigError):
        defs.resolve_job_def("promote").execute_in_process(instance=instance)
    assert not (workspace.root / "baseline").exists()


def test_run_config_rejects_config_path_and_non_prompt_file(workspace, instance):
    job = defs.resolve_job_def("compare")
    with pytest.raises(dg.DagsterInvalidConfigError):
        job.execute_in_process({"resources": {"project": {"config": {"config_path": "x.yaml"}}}})
    with pytest.raises(dg.Failure, match="refused"):
        run_compare_job(instance, candidate_prompt="cases.jsonl")
    assert not workspace.drain_call_log()


def test_run_shows_its_verdict_and_every_arm(workspace, instance):
    result = run_compare_job(instance, candidate_model="wrong-2")
    tags = instance.get_run_by_id(result.run_id).tags
    assert tags["upgrade-pipeline/verdict"] == "dont_ship"
    assert tags["upgrade-pipeline/candidate"] == "wrong-2"
    verdict = get_asset_metadata(result, "verdict")
    assert [(row.data["model"], row.data["verdict"]) for row in verdict["arms"].records] == [
        ("old", ""),
        ("wrong-2", "Don't ship"),
    ]
    assert verdict["reasons"].startswith("- ")


def test_run_with_no_verdict_fails_and_counts_its_calls(workspace, instance):
    result = run_compare_job(instance, max_calls=20)
    assert not result.success
    report = instance.get_latest_materialization_event(dg.AssetKey("report"))
    assert report.asset_materialization.metadata["verdict"].value == "incomplete"
    partition = instance.get_latest_materialization_event(dg.AssetKey("arm_runs"))
    metadata = partition.asset_materialization.metadata
    assert metadata["calls"].value < metadata["planned"].value == 30
    assert "max_calls" in metadata["stopped"].value


def test_launchpad_errors_name_its_own_keys(workspace, instance):
    config = {"ops": {"promote_release": {"config": {"by": " ", "reason": "Faster"}}}}
    with pytest.raises(dg.Failure, match=r"^by is empty"):
        defs.resolve_job_def("promote").execute_in_process(config, instance=instance)

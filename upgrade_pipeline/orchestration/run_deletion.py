"""Delete pruned comparisons from Dagster's storage."""

import dagster as dg

from upgrade_pipeline.assets import partitions
from upgrade_pipeline.assets.resources import COMPARISON_TAG
from upgrade_pipeline.orchestration.instance import open_instance
from upgrade_pipeline.project import Project


def delete_dagster_runs(project: Project, comparison_ids: list[str]) -> None:
    """Delete the Dagster runs and dynamic partitions of `comparison_ids`."""
    with open_instance(project) as instance:
        for comparison_id in comparison_ids:
            for run in instance.get_runs(dg.RunsFilter(tags={COMPARISON_TAG: comparison_id})):
                instance.delete_run(run.run_id)
        for key in instance.get_dynamic_partitions(partitions.PARTITIONS_NAME):
            if partitions.parse_comparison_id(key) in comparison_ids:
                instance.delete_dynamic_partition(partitions.PARTITIONS_NAME, key)

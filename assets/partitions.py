"""`arm_runs` has a partition for each comparison, arm and repeat."""

import dagster as dg

from upgrade_pipeline.domain.provenance import Provenance

PARTITIONS_NAME = "arm_runs"
ARM_RUN_PARTITIONS = dg.DynamicPartitionsDefinition(name=PARTITIONS_NAME)


def format_partition_key(comparison_id: str, arm: str, repeat: int) -> str:
    return f"{comparison_id}:{arm}:{repeat}"


def parse_comparison_id(key: str) -> str:
    return key.partition(":")[0]


def list_partitions(provenance: Provenance) -> dict[str, tuple[str, int]]:
    """Return the (arm, repeat) of each partition in `provenance`, by partition key."""
    return {
        format_partition_key(provenance.comparison_id, arm.arm, repeat): (arm.arm, repeat)
        for arm in provenance.arms
        for repeat in range(provenance.repeats)
    }

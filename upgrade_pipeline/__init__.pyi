from upgrade_pipeline.api import Report, compare
from upgrade_pipeline.decision_log import log_decision
from upgrade_pipeline.errors import JudgeDriftError, NoVerdictError, UsageError

__all__ = ["JudgeDriftError", "NoVerdictError", "Report", "UsageError", "compare", "log_decision"]

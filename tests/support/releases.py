"""A test project with run, sign-off and promotion helpers."""

from tests.support.projects import Workspace
from tests.support.runs import run_comparison
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.project import load_project
from upgrade_pipeline.releases.promotion import promote_arm


class ReleaseWorkspace(Workspace):
    """A workspace that runs and promotes through the library, which is faster than Dagster."""

    @property
    def project(self):
        return load_project(self.config_path)

    def run_comparison(self, model=None, **request):
        return run_comparison(self.project, RunRequest(candidate_model=model, **request))

    def promote_arm(self, comparison_id=None, **options):
        return promote_arm(
            self.project, comparison_id, by="release-owner", reason="Better", **options
        )

    def run_accept(self, *arguments):
        return self.run_command("accept", *arguments, "--by", "release-owner", "--reason", "Agreed")

    def read_baseline_files(self):
        paths = (self.root / "baseline").rglob("*")
        return {
            str(path.relative_to(self.root)): path.read_text() for path in paths if path.is_file()
        }


def list_reason_codes(report, severity):
    return [reason.code for reason in report.best.reasons if reason.severity == severity]

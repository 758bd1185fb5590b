"""Makes a small synthetic project with every kind of stored file, as this release writes them.

When a stored format changes, add an archive and keep the earlier ones:
python -m tests.storage.stored.make tests/store/stored/v2
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.traces import append_to_log, create_live_project, generate_traffic

SIGNED = ("--by", "release-owner", "--reason", "A sample")
STEPS = {
    ("run", "--candidate-model", "new"): 10,
    ("promote", "--release", "first", *SIGNED): 0,
    ("run", "--candidate-model", "newer"): 10,
    ("promote", "--release", "second", *SIGNED): 0,
    ("run",): 20,
    ("accept", "q0", *SIGNED): 0,
    ("shadow",): 0,
    ("drift",): 10,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "sample")
        config = {"candidate": {"model": "wrong-3"}, "gates": {"flips": "sign_off"}}
        project = create_live_project(root, **config)
        append_to_log(project, generate_traffic(range(2), traces_per_day=30))
        for arguments, code in STEPS.items():
            assert project.run_command(*arguments).code == code, arguments
        # These are made again when needed, and hold this machine's paths.
        for name in ("reports", ".upgrade-pipeline/dagster"):
            shutil.rmtree(root / name)
        for name in ("calls.log", ".upgrade-pipeline/results.duckdb"):
            (root / name).unlink()
        shutil.rmtree(root / "__pycache__", ignore_errors=True)
        shutil.make_archive(sys.argv[1], "zip", root)

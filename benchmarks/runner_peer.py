"""The runner benchmark's workload on pydantic-evals: two arms, three repeats, scored by equality.

Run it in the project directory, with the concurrency as its argument.
"""

import json
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

sys.path.insert(0, "")
run = import_module("app").run
rows = map(json.loads, Path("cases.jsonl").read_text().splitlines())
cases = [Case(name=row["id"], inputs=row["inputs"], expected_output=row["outputs"]) for row in rows]
dataset = Dataset(name="runner", cases=cases, evaluators=[EqualsExpected()])
reports = [
    dataset.evaluate_sync(
        partial(run, model=model, prompt=""),
        name=model,
        max_concurrency=int(sys.argv[1]),
        repeat=3,
        progress=False,
    )
    for model in ("old", "new")
]
assert all(report.averages().assertions == 1 for report in reports)
print(sum(len(report.cases) for report in reports))

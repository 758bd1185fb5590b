"""Write traces.jsonl: a synthetic decision log of the model in production."""

import json
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

from app import POLICY_DAYS, PRODUCTS, run

START_TIME = datetime(2026, 3, 1, tzinfo=UTC)

with Path("traces.jsonl").open("w") as log:
    for number, (series, name, action) in enumerate(product(range(25), PRODUCTS, POLICY_DAYS)):
        inputs = {"question": f"How long do I have to {action} my series {series + 1} {name}?"}
        trace = {
            "decision_id": f"d{number}",
            "timestamp": (START_TIME + timedelta(minutes=10 * number)).isoformat(),
            "model": "desk-large",
            "inputs": inputs,
            "outputs": run(inputs, "desk-large", ""),
        }
        log.write(json.dumps(trace) + "\n")

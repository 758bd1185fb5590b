"""Logs synthetic traffic to the promoted release. In the last week, customers use a new word."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import app
from make_data import CONVERSATIONS, build_messages
from tools import BOOKINGS

from upgrade_pipeline import log_decision

release = json.loads(Path("baseline/release.json").read_text())
model, prompt = release["arm"]["model"], release["arm"]["prompt"]
prompt_text = Path(f"{prompt}.txt").read_text()
midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
rng = random.Random(0)

for day in range(21):
    for n in range(144):
        request = rng.choice(list(CONVERSATIONS))
        turns = rng.choice(CONVERSATIONS[request])
        if request == "move" and day >= 14 and n % 2:
            turns = ["Please reschedule {booking} for Friday."]
        inputs = {"messages": build_messages(turns, rng.choice(list(BOOKINGS)))}
        outputs = app.run(inputs, model, prompt_text)
        log_decision(
            "logs/decisions.jsonl",
            inputs=inputs,
            outputs=outputs,
            slice=request,
            model=model,
            prompt=prompt,
            release=release["release"],
            abstained=outputs["tool_calls"][-1]["name"] == "hand_off",
            # A real app omits decision_id and timestamp.
            decision_id=f"d{day}-{n}",
            timestamp=midnight + timedelta(days=day - 21, minutes=10 * n),
        )

"""Logs synthetic traffic to the promoted release. In the last week, customers use a new word."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import app
from make_data import PRODUCTS, QUESTIONS, TOPICS

from upgrade_pipeline import log_decision

release = json.loads(Path("baseline/release.json").read_text())
model, prompt = release["arm"]["model"], release["arm"]["prompt"]
prompt_text = Path(f"{prompt}.txt").read_text()
midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
rng = random.Random(0)

for day in range(21):
    for n in range(144):
        topic = rng.choice(list(TOPICS))
        word = "guarantee" if topic == "warranty" and day >= 14 and n % 2 else topic
        question = rng.choice(QUESTIONS).format(product=rng.choice(PRODUCTS), topic=word)
        log_decision(
            "logs/decisions.jsonl",
            inputs={"question": question},
            outputs=app.run({"question": question}, model, prompt_text),
            slice=topic,
            model=model,
            prompt=prompt,
            release=release["release"],
            # A real app omits decision_id and timestamp.
            decision_id=f"d{day}-{n}",
            timestamp=midnight + timedelta(days=day - 21, minutes=10 * n),
        )

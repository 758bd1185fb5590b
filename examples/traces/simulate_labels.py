"""Fill in to_label.csv from the policy table, in place of a person."""

import csv
from pathlib import Path

from app import find_policy_days

path = Path("to_label.csv")
with path.open(encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
for row in rows:
    is_right = f" {find_policy_days(row['question'])} days" in row["answer"]
    row["label"] = "pass" if is_right else "fail"
with path.open("w", encoding="utf-8", newline="") as file:
    writer = csv.DictWriter(file, rows[0])
    writer.writeheader()
    writer.writerows(rows)

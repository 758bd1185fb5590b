"""A simulated prompt proposer for `adapt`. It is a script with one rule, and no language model.

It reads the request that a real proposer would get. If the failing cases contain dates that can be
read in two ways, it adds the order that the expected answers imply.
"""

from __future__ import annotations

import json
import re
from datetime import date, datetime

DATE_RULES = {
    "%d/%m/%Y": "Customers write dates with the day first, as DD/MM/YYYY.",
    "%m/%d/%Y": "Customers write dates with the month first, as MM/DD/YYYY.",
}


def propose(inputs: dict, model: str, prompt: str) -> dict:
    request = inputs["messages"][-1]["content"]
    current_prompt = request.split("```")[1].strip()
    examples = [json.loads(line) for line in request.splitlines() if line.startswith('{"inputs"')]
    date_pairs = list(filter(None, map(extract_dates, examples)))
    rules = [
        rule
        for date_format, rule in DATE_RULES.items()
        if has_constant_interval(date_pairs, date_format) and rule not in current_prompt
    ]
    answer = "\n".join(["```", current_prompt, *rules[:1], "```"])
    usage = {"input_tokens": len(request) // 4, "output_tokens": len(answer) // 4}
    return {"answer": answer, "usage": usage}


def extract_dates(example: dict) -> tuple[str, date] | None:
    """Return the date in the question, unparsed, and the date in the expected answer."""
    question_date = re.search(r"\d\d/\d\d/\d{4}", str(example["inputs"]))
    answer_date = re.search(r"\d+ [A-Z][a-z]+ \d{4}", str(example["expected"]))
    if not (question_date and answer_date):
        return None
    return question_date[0], datetime.strptime(answer_date[0], "%d %B %Y").date()


def has_constant_interval(date_pairs: list[tuple[str, date]], date_format: str) -> bool:
    try:
        intervals = {
            end - datetime.strptime(start, date_format).date() for start, end in date_pairs
        }
    except ValueError:
        return False
    return len(intervals) == 1

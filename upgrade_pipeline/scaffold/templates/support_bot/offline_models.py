"""Two fake language models. They receive the question and never the reference answer.

Each selects the help centre line that best matches the question, with sampling noise, and can
compute dates. The newer one tolerates typos, but parses 03/04 as March 4 unless the prompt
specifies day first.
"""

from __future__ import annotations

import random
import re
from collections import Counter
from datetime import date, timedelta
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

STOP_WORDS = re.compile(
    r"\b(a|and?|are|can|do(es)?|for|how|i[nst]?|my|of|on|the|to|what|when|you)\b"
)
NOISE_STD = 0.22
call_counts: Counter[tuple[str, ...]] = Counter()


class ModelTraits(NamedTuple):
    tolerates_typos: bool
    infers_date_order: bool


class Completion(NamedTuple):
    text: str
    source: str
    input_tokens: int
    output_tokens: int


MODELS = {
    "offline-large-2025": ModelTraits(tolerates_typos=False, infers_date_order=True),
    "offline-small-2026": ModelTraits(tolerates_typos=True, infers_date_order=False),
}


def generate_completion(
    model: str, prompt: str, question: str, articles: dict[str, list[str]]
) -> Completion:
    if model not in MODELS:
        raise ValueError(f"{model} is not an offline model. Call your provider in app.py.")
    traits = MODELS[model]
    # Seed by call count, so that repeats differ but the demo is deterministic.
    call_counts[model, prompt, question] += 1
    rng = random.Random(f"{model} {question} {call_counts[model, prompt, question]}")
    lines = [(line, name) for name, article in articles.items() for line in article]
    text, source = max(
        lines,
        key=lambda entry: (
            count_matching_words(question, entry[0], traits.tolerates_typos)
            + rng.gauss(0, NOISE_STD)
        ),
    )
    day_first = traits.infers_date_order or "day first" in prompt.lower()
    text = format_return_deadline(question, text, day_first) or text
    input_text = prompt + question + "".join(line for line, _ in lines)
    return Completion(text, source, len(input_text) // 4, len(text) // 4)


def extract_words(text: str) -> set[str]:
    return {
        word.removesuffix("s") for word in re.findall(r"[a-z]+", STOP_WORDS.sub("", text.lower()))
    }


@cache
def count_matching_words(question: str, line: str, tolerate_typos: bool) -> int:
    question_words, line_words = extract_words(question), extract_words(line)
    if tolerate_typos:
        return sum(bool(get_close_matches(word, line_words, cutoff=0.8)) for word in question_words)
    return len(question_words & line_words)


def format_return_deadline(question: str, line: str, day_first: bool) -> str | None:
    date_match, window_match = (
        re.search(r"(\d\d)/(\d\d)/(\d{4})", question),
        re.search(r"(\d+) days", line),
    )
    if not (date_match and window_match):
        return None
    day, month, year = map(int, date_match.groups())
    if not day_first and day <= 12:
        day, month = month, day
    deadline = date(year, month, day) + timedelta(days=int(window_match[1]))
    return f"You can return it until {deadline.day} {deadline:%B %Y}."

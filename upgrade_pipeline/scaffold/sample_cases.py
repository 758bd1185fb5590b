"""The sample support bot's synthetic eval set."""

import random
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

# (slice, article, expected fact, question). Asterisks mark the keyword that distinguishes the
# question from similar ones; typos are injected there.
_QUESTIONS = (
    ("billing", "payments", "PayPal", "which payment *methods* can I use?"),
    ("billing", "payments", "dispatched", "when is my card *charged*?"),
    ("billing", "payments", "24 hours", "what happens to a *declined* payment?"),
    ("billing", "invoices", "Orders page", "where is my *invoice*?"),
    ("billing", "invoices", "Billing details", "how do I add our *company* VAT number?"),
    ("billing", "invoices", "six years", "how long do you store *receipts*?"),
    ("subscriptions", "subscriptions", "first of each month", "when does my subscription *renew*?"),
    ("subscriptions", "subscriptions", "12 weeks", "how long can I *pause* my subscription?"),
    ("subscriptions", "subscriptions", "free", "is there a fee for *cancelling* a subscription?"),
    ("shipping", "delivery", "3 to 5 working days", "how long is *standard* delivery?"),
    ("shipping", "delivery", "£6.95", "how much is *express* delivery?"),
    ("shipping", "delivery", "27 countries", "do you offer *international* delivery?"),
    ("shipping", "parcels", "text message", "how do I get the *tracking* link for my parcel?"),
    ("shipping", "parcels", "48 hours", "my parcel is *damaged*, what now?"),
    ("shipping", "parcels", "local depot", "I *missed* my parcel, where is it?"),
    ("account", "sign-in", "20 minutes", "how long does a *password* reset link last?"),
    ("account", "sign-in", "one hour", "my account is *locked*, how long must I wait?"),
    ("account", "sign-in", "Security", "where do I find two-step *verification*?"),
    ("account", "privacy", "14 days", "how long does *deleting* my personal data need?"),
    ("account", "privacy", "ZIP file", "can I get an *export* of my personal data?"),
    ("account", "privacy", "Unsubscribe", "how do I stop the *newsletter*?"),
)
_PREFIXES = ("", "Hi, ", "Hello, ", "Quick question: ", "Good morning, ")
_SUFFIXES = ("", " Thanks.", " Please help.")
_RETURN_TEMPLATES = (
    "my order arrived on {}. Until when can I return it?",
    "what is the last day to return an order that arrived on {}?",
)
_RETURN_CASE_COUNT = 45
_TYPO_RATE = 0.15


def generate_sample_cases() -> list[dict[str, Any]]:
    rng = random.Random(0)
    return [
        {
            "id": f"{topic}-{number:03}",
            "inputs": {"question": question[0].upper() + question[1:]},
            "outputs": {"answer": fact, "doc_ids": [article]},
            "tags": [topic],
            "metadata": {"synthetic": True},
        }
        for number, (topic, article, fact, question) in enumerate(
            [*_generate_fact_questions(rng), *_generate_return_questions(rng)], start=1
        )
    ]


def _generate_fact_questions(rng: random.Random) -> Iterator[tuple[str, str, str, str]]:
    for topic, article, fact, question in _QUESTIONS:
        before, word, after = question.split("*")
        for prefix in _PREFIXES:
            for suffix in _SUFFIXES:
                typed_word = word
                if rng.random() < _TYPO_RATE:
                    dropped_index = rng.randrange(1, len(word) - 1)
                    typed_word = word[:dropped_index] + word[dropped_index + 1 :]
                yield topic, article, fact, prefix + before + typed_word + after + suffix


def _generate_return_questions(rng: random.Random) -> Iterator[tuple[str, str, str, str]]:
    for day_offset in rng.sample(range(365), _RETURN_CASE_COUNT):
        arrival_date = date(2026, 1, 1) + timedelta(days=day_offset)
        return_deadline = arrival_date + timedelta(days=30)
        question = rng.choice(_PREFIXES) + rng.choice(_RETURN_TEMPLATES).format(
            f"{arrival_date:%d/%m/%Y}"
        )
        yield "returns", "returns", f"{return_deadline.day} {return_deadline:%B %Y}", question

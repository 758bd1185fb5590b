"""The app under test. Replace the body of `run` with a call to your own."""

import json
from functools import cache
from pathlib import Path

from offline_models import generate_completion

ARTICLES = json.loads((Path(__file__).parent / "data/help_centre.json").read_text("utf-8"))


def extract_trigrams(text: str) -> set[str]:
    text = text.lower()
    return {text[index : index + 3] for index in range(len(text) - 2)}


INDEX = {name: [extract_trigrams(line) for line in lines] for name, lines in ARTICLES.items()}


@cache
def search_articles(question: str) -> list[str]:
    """Return the three articles that contain the lines most similar to `question`."""
    question_trigrams = extract_trigrams(question)
    return sorted(
        INDEX, key=lambda name: -max(len(question_trigrams & line) for line in INDEX[name])
    )[:3]


def run(inputs: dict, model: str, prompt: str) -> dict:
    """Answer `inputs`. Only "answer" is required; the other keys enable more report sections."""
    doc_ids = search_articles(inputs["question"])
    response = generate_completion(
        model, prompt, inputs["question"], {name: ARTICLES[name] for name in doc_ids}
    )
    return {
        "answer": response.text,
        "doc_ids": doc_ids,
        "contexts": [" ".join(ARTICLES[name]) for name in doc_ids],
        "citations": [response.source],
        "usage": {"input_tokens": response.input_tokens, "output_tokens": response.output_tokens},
    }

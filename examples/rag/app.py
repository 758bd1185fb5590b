"""Answers a question from the shop's product pages, with a fake model."""

import re
from pathlib import Path

PAGES = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("pages/*.txt"))}
CONTEXT_WORDS = {"reader-large": 1000, "reader-small": 70}
STOP_WORDS = {"a", "after", "any", "are", "for", "from", "has", "is", "of", "the"}


def extract_words(text):
    return set(re.findall(r"[a-z]+", text.lower())) - STOP_WORDS


def retrieve_page(question):
    return max(PAGES, key=lambda name: len(extract_words(question) & extract_words(PAGES[name])))


def generate_answer(model, prompt, page, question):
    """Return the sentence of `page` closest to `question`, among those in the context
    of `model`.
    """
    for word, meaning in re.findall(r'"(\w+)" means "(\w+)"', prompt):
        question = question.replace(word, meaning)
    matching_sentences, remaining_words = [], CONTEXT_WORDS[model] - len(prompt.split())
    for sentence in page.splitlines():
        remaining_words -= len(sentence.split())
        if remaining_words >= 0 and len(extract_words(question) & extract_words(sentence)) >= 2:
            matching_sentences.append(sentence)
    return max(
        matching_sentences,
        key=lambda sentence: len(extract_words(question) & extract_words(sentence)),
        default="I don't know.",
    )


def run(inputs, model, prompt):
    name = retrieve_page(inputs["question"])
    answer = generate_answer(model, prompt, PAGES[name], inputs["question"])
    input_text = f"{prompt} {PAGES[name]} {inputs['question']}"
    return {
        "answer": answer,
        "doc_ids": [name],
        "contexts": [PAGES[name]],
        "usage": {"input_tokens": len(input_text.split()), "output_tokens": len(answer.split())},
    }

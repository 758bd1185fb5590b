"""Writes pages/ and cases.jsonl. The shop, its products and the questions are synthetic."""

import json
from pathlib import Path

PRODUCTS = ["kettle", "toaster", "blender", "heater", "mixer", "fryer"]
# Maps each topic to its sentence template and the unit of its fact.
TOPICS = {
    "warranty": ("The {product} has a warranty of {fact}.", "months"),
    "delivery": ("Delivery of the {product} takes {fact}.", "days"),
    "returns": ("Returns of the {product} are free for {fact}.", "weeks"),
    "cleaning": ("Cleaning the {product} is due after {fact}.", "uses"),
    "safety": ("For safety, keep the {product} {fact} from any curtain.", "inches"),
}
QUESTIONS = [
    "What should I know about {topic} for the {product}?",
    "Tell me about {topic} for my {product}.",
    "{product} {topic}?",
    "I am buying a {product}. Any {topic} details?",
    "Where can I read up on {product} {topic}?",
    "Quick question on {topic}, for a {product}.",
    "Do you publish {topic} terms for this {product}?",
]

if __name__ == "__main__":
    Path("pages").mkdir(exist_ok=True)
    cases = []
    for product_index, product in enumerate(PRODUCTS):
        page = []
        for topic_index, (topic, (sentence, unit)) in enumerate(TOPICS.items()):
            fact = f"{12 + 2 * product_index + topic_index} {unit}"
            page.append(sentence.format(product=product, fact=fact))
            cases += [
                {
                    "id": f"{product}-{topic}-{question_number}",
                    "inputs": {"question": question.format(product=product, topic=topic)},
                    "outputs": {"answer": fact, "doc_ids": [product]},
                    "tags": [topic],
                }
                for question_number, question in enumerate(QUESTIONS, 1)
            ]
        Path(f"pages/{product}.txt").write_text("\n".join(page) + "\n")
    Path("cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))

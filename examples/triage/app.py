"""A fake support bot that applies its prompt's keyword rules and needs no model."""


def run(inputs: dict, model: str, prompt: str) -> dict:
    for rule in prompt.splitlines():
        decision, _, keywords = rule.partition(" when the request mentions: ")
        if keywords and any(word in inputs["request"] for word in keywords.split(", ")):
            return {"decision": decision}
    return {"decision": "reply"}

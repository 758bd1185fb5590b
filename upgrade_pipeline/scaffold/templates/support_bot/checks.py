"""Custom evaluators. Arguments bind by name: inputs, outputs, reference_outputs."""


def cites_the_right_article(outputs: dict, reference_outputs: dict) -> bool:
    return outputs["citations"] == reference_outputs["doc_ids"]

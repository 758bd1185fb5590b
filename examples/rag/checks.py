def grounded(outputs):
    """Check that the answer quotes a retrieved page. Needs no reference, so it can score live
    traffic.
    """
    return any(outputs["answer"] in page for page in outputs["contexts"])

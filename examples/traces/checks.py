"""A metric that needs no reference answer. It cannot tell a confident answer from a right one."""


def resolves(outputs):
    return "not sure" not in outputs["answer"]

"""A help desk with two simulated models. The products, policies and models are synthetic."""

import random

PRODUCTS = ["kettle", "lamp", "desk", "chair", "router", "blender", "heater", "monitor", "fan"]
POLICY_DAYS = {"return": 30, "exchange": 45, "register": 60, "report damage to": 7}
# Where the large model does not know, it says so. The small one guesses.
UNKNOWN_RATES = {"desk-large": 0.1, "desk-small": 0.3}


def find_policy_days(question):
    return next(days for action, days in POLICY_DAYS.items() if f"to {action} " in question)


def run(inputs, model, prompt):
    days = find_policy_days(inputs["question"])
    is_unknown = random.Random(inputs["question"]).random() < UNKNOWN_RATES[model]
    if is_unknown and model == "desk-large":
        return {"answer": "I am not sure of that."}
    return {"answer": f"You have {days + 14 * is_unknown} days to do so."}

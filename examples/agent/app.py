"""A tool-calling agent for a bike hire desk, with a fake model."""

import re

from tools import TOOLS

CONTEXT_TURNS = {"planner-1": 1, "planner-2": 10}


def plan_tool_call(model, prompt, messages, results):
    """Return the fake model's next tool name and arguments, or None when it has finished."""
    turns = [message["content"] for message in messages if message["role"] == "user"]
    user_text = " ".join(turns[-CONTEXT_TURNS[model] :])
    bookings, days = re.findall(r"\bB\d+", user_text), re.findall(r"[A-Z][a-z]+day", user_text)
    tool_by_keyword = dict(re.findall(r'On "(\w+)", use (\w+)', prompt))
    requested_tools = [
        tool_by_keyword[word]
        for word in re.findall(r"\w+", user_text.lower())
        if word in tool_by_keyword
    ]
    tool = requested_tools[-1] if requested_tools else "hand_off"
    if not bookings:
        return None
    arguments = {"booking": bookings[-1]}
    if not results:
        return "find_booking", arguments
    if len(results) > 1 or tool == "find_booking" or (tool == "move_booking" and not days):
        return None
    if "reserved" not in results[0]:
        return "hand_off", arguments
    return tool, arguments | ({"day": days[-1]} if tool == "move_booking" else {})


def run(inputs, model, prompt):
    calls, results = [], []
    while step := plan_tool_call(model, prompt, inputs["messages"], results):
        name, arguments = step
        calls.append({"name": name, "arguments": arguments})
        results.append(TOOLS[name](**arguments))
    answer = results[-1] if results else "Which booking is it?"
    input_tokens = len(f"{prompt} {inputs['messages']}".split()) * (len(calls) + 1)
    usage = {"input_tokens": input_tokens, "output_tokens": 5 * len(calls) + len(answer.split())}
    return {"answer": answer, "tool_calls": calls, "usage": usage}

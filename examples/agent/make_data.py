"""Writes cases.jsonl. The conversations are synthetic."""

import json
from itertools import cycle
from pathlib import Path

from tools import BOOKINGS

# The turns of each conversation, keyed by slice. The customer's turn is first.
CONVERSATIONS = {
    "status": [["Is {booking} confirmed?"], ["What is the status of {booking}?"]],
    "cancel": [["Please cancel {booking}."], ["It will rain, so cancel {booking}."]],
    "move": [["Move {booking} to Friday."], ["Can you move {booking} to Friday?"]],
}
FOLLOW_UPS = {
    "cancel": [["Is {booking} confirmed?", "It is.", "Then cancel it, please."]],
    "move": [
        ["I need to move {booking}.", "To which day?", "Friday."],
        ["Cancel {booking}.", "Are you sure?", "No, move it to Friday."],
    ],
}


def build_messages(turns, booking):
    roles = cycle(["user", "assistant"])
    return [{"role": next(roles), "content": turn.format(booking=booking)} for turn in turns]


def build_expected_calls(request, booking):
    calls = [("find_booking", {})]
    if request != "status" and BOOKINGS[booking] == "picked up":
        calls.append(("hand_off", {}))
    elif request == "cancel":
        calls.append(("cancel_booking", {}))
    elif request == "move":
        calls.append(("move_booking", {"day": "Friday"}))
    return [
        {"name": name, "arguments": {"booking": booking} | extra_arguments}
        for name, extra_arguments in calls
    ]


def build_case(case_id, turns, booking, calls, tag):
    tags = [tag, "multi_turn"] if len(turns) > 1 else [tag]
    inputs = {"messages": build_messages(turns, booking)}
    return {"id": case_id, "inputs": inputs, "outputs": {"tool_calls": calls}, "tags": tags}


if __name__ == "__main__":
    cases = [
        build_case(
            f"{request}-{booking}-{n}",
            turns,
            booking,
            build_expected_calls(request, booking),
            request,
        )
        for request, conversations in CONVERSATIONS.items()
        for n, turns in enumerate(conversations + FOLLOW_UPS.get(request, []), 1)
        for booking in BOOKINGS
    ]
    cases.append(
        build_case("thanks", ["Is {booking} confirmed?", "It is.", "Thanks!"], "B1", [], "chat")
    )
    Path("cases.jsonl").write_text("".join(json.dumps(eval_case) + "\n" for eval_case in cases))

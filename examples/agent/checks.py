from tools import BOOKINGS


def self_served(outputs):
    """Check that only picked-up bookings are handed off. Needs no reference, so it can score live
    traffic.
    """
    handed_off = [call for call in outputs["tool_calls"] if call["name"] == "hand_off"]
    return all(BOOKINGS.get(call["arguments"]["booking"]) != "reserved" for call in handed_off)

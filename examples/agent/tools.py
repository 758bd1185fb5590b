"""The tools of a synthetic bike hire desk. They have no side effects, so cases can be repeated."""

BOOKINGS = {f"B{n}": "picked up" if n % 4 == 0 else "reserved" for n in range(1, 13)}

TOOLS = {
    "find_booking": lambda booking: f"{booking} is {BOOKINGS.get(booking, 'unknown')}.",
    "cancel_booking": lambda booking: f"{booking} is cancelled.",
    "move_booking": lambda booking, day: f"{booking} is now on {day}.",
    "hand_off": lambda booking: f"Staff will call about {booking}.",
}

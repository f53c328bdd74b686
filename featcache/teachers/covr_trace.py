"""The paper's after-effect trace: five slots of at most four statements each."""

import json

from pydantic import TypeAdapter, ValidationError

SLOTS = ("actions", "camera", "states", "scene", "tempo")  # in the order that they are written
_MAX_STATEMENTS = 4

Slots = dict[str, list[str]]


def parse_slots(reply: str) -> Slots | None:
    """From the reply's first JSON object. None unless it has only our slots, and says something."""
    try:
        found, _ = json.JSONDecoder().raw_decode(reply, reply.index("{"))
        given = TypeAdapter(dict[str, list[str] | str | None]).validate_python(found)
    except (ValueError, ValidationError, RecursionError):
        return None
    slots: Slots = {name: [] for name in SLOTS}
    for key, value in given.items():
        if (name := key.strip().lower()) not in slots:
            return None
        statements = [*slots[name], *([value] if isinstance(value, str) else value or [])]
        # JSON can spell half of a surrogate pair, which is not text.
        tidy = (" ".join(each.encode(errors="replace").decode().split()) for each in statements)
        slots[name] = list(dict.fromkeys(filter(None, tidy)))[:_MAX_STATEMENTS]
    return slots if any(slots.values()) else None


def spell(slots: Slots) -> str:
    return "\n".join(f"{name}: {'; '.join(said)}" for name, said in slots.items() if said)

"""The wording of descriptions and of CoVR-R's reasoning. It is part of the features' keys."""

from collections.abc import Sequence
from typing import Literal

# Named after the benchmarks that they suit: CoVR-R, Dense-WebVid-CoVR and WebVid-CoVR.
Style = Literal["reasoning", "dense", "keyword"]
TraceForm = Literal["slots", "free"]

_PARAGRAPH = (
    "Write one paragraph in the present tense, with no lists, about what can be seen and nothing "
    "else: who or what is shown, what they do and how that develops, the setting and background, "
    "the light and colours, the camera work, the pace and the mood."
)
_KEYWORDS = (
    "Write 8 to 12 short phrases, separated by commas, and nothing else. Name the subjects, their "
    "actions, the kind of scene, the light and the camera's movement"
)
_FOCUS = {
    "reasoning": "Keep to the main changes, and be brief.",
    "dense": "Say what the edit affects, how that changes, and how it ends up.",
    "keyword": "Contrast the video before the edit with the video after it.",
}
_SLOTS = (
    'Reply with one JSON object and nothing else. Its keys are "actions" (what is done, in order), '
    '"camera" (framing and movement), "states" (the condition of people and things), "scene" (the '
    'place) and "tempo" (the pace). Each holds a list of at most four short statements, each of '
    "one thing that must be visible after the edit. Leave a list empty if nothing follows for it."
)


def gallery_prompt(style: Style) -> str:
    return f"Describe this video. {f'{_KEYWORDS}.' if style == 'keyword' else _PARAGRAPH}"


def trace_prompt(style: Style, form: TraceForm, edit: str) -> str:
    return (
        f"{_edit(edit)}Work out what must be visible in the edited video, including consequences "
        f"that the edit implies but does not state. {_trace_form(style, form)}"
    )


def merge_prompt(style: Style, form: TraceForm, edit: str, traces: Sequence[str]) -> str:
    listed = "".join(f"Account {n}:\n{trace}\n\n" for n, trace in enumerate(traces, 1))
    return (
        f"{_edit(edit)}Here are several accounts of its effects.\n\n{listed}Merge them into one "
        "coherent account. Keep what they agree on, and drop what the video or the edit "
        f"contradicts. {_trace_form(style, form)}"
    )


def target_prompt(style: Style, edit: str, trace: str) -> str:
    effects = f"The edit has these effects:\n{trace}\n\n" if trace else ""
    return (
        f"{_edit(edit)}{effects}Describe the edited video as if you were watching it, without "
        "mentioning the edit or the original. "
        f"{f'{_KEYWORDS}, and the mood.' if style == 'keyword' else _PARAGRAPH}"
    )


def _edit(edit: str) -> str:
    return f"This video is to be edited as follows:\n{edit}\n\n"


def _trace_form(style: Style, form: TraceForm) -> str:
    prose = "Write two or three sentences." if style == "keyword" else "Write plain prose."
    return f"{_FOCUS[style]} {_SLOTS if form == 'slots' else prose}"

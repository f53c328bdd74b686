"""The largest media that we take. A few bytes can declare far more than any machine can decode."""

MAX_PIXELS = 16384 * 8192  # a frame; four times 8K
MAX_SECONDS = 100 * 3600


class TooLargeError(Exception):
    """The file is past a limit, which makes it unreadable."""


def check_frame(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLargeError(
            f"its frames of {width:,} x {height:,} are past the limit of {MAX_PIXELS:,} pixels"
        )


def check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise TooLargeError(f"it is longer than the limit of {MAX_SECONDS // 3600} hours")

"""Decoding media as a player would, with FFmpeg through PyAV."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featcache.media.read import Audio, Frames, MediaError, read_audio, read_frames

__all__ = ["Audio", "Frames", "MediaError", "read_audio", "read_frames"]


def __getattr__(name: str) -> Any:
    # Planning needs this package's request types, but not PyAV.
    if name not in __all__:
        raise AttributeError(f"module 'featcache.media' has no attribute {name!r}")
    from featcache.media import read

    return getattr(read, name)

"""Frozen models with their preprocessing. Adding one takes a module and a line here."""

from pathlib import Path
from typing import Any

from featcache.errors import InputError, unknown
from featcache.features.spec import FeatureSpec
from featcache.teachers.ast import Ast
from featcache.teachers.base import Teacher
from featcache.teachers.clap import Clap, ClapText
from featcache.teachers.clip import Clip
from featcache.teachers.clip_speech import ClipSpeech
from featcache.teachers.clip_text import ClipText
from featcache.teachers.covr_query import CovrQuery
from featcache.teachers.covr_vector import CovrGalleryVector, CovrQueryVector
from featcache.teachers.imagebind import ImageBindAudio, ImageBindVideo
from featcache.teachers.qwen import QwenCaption
from featcache.teachers.translate import Translate
from featcache.teachers.whisper import Whisper

TEACHERS: dict[str, type[Teacher[Any]]] = {
    "clip": Clip,
    "clip_text": ClipText,
    "whisper": Whisper,
    "clip_speech": ClipSpeech,
    "ast": Ast,
    "clap": Clap,
    "clap_text": ClapText,
    "imagebind_video": ImageBindVideo,
    "imagebind_audio": ImageBindAudio,
    "qwen_caption": QwenCaption,
    "covr_query": CovrQuery,
    "covr_gallery_vector": CovrGalleryVector,
    "covr_query_vector": CovrQueryVector,
    "translate": Translate,  # type: ignore[type-abstract]  # its `of` chooses a source
}


def find_teacher(name: str, what: str = "teacher", root: Path | None = None) -> type[Teacher[Any]]:
    """A built-in one, a user's `module:attribute` (under `root`, if given), or an entry point."""
    if name in TEACHERS:
        return TEACHERS[name]
    from featcache.teachers.custom import custom_teacher

    if ":" in name:
        return custom_teacher(name, root)
    installed = installed_teachers()
    if name not in installed:
        raise InputError(unknown(what, name, [*TEACHERS, *installed]))
    return custom_teacher(installed[name])


def installed_teachers() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group="featcache.features")}


def teacher_of(spec: FeatureSpec) -> Teacher[Any]:
    teacher = find_teacher(spec.teacher, root=Path(spec.weights.location))
    return teacher.of(teacher.settings_type(**spec.options, **spec.settings))

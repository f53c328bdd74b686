"""Frozen models with their preprocessing. Adding one takes a module and a line here."""

from typing import Any

from featcache.errors import InputError, unknown
from featcache.features.spec import FeatureSpec
from featcache.teachers.base import Teacher
from featcache.teachers.clip import Clip
from featcache.teachers.clip_speech import ClipSpeech
from featcache.teachers.clip_text import ClipText
from featcache.teachers.whisper import Whisper

TEACHERS: dict[str, type[Teacher[Any]]] = {
    "clip": Clip,
    "clip_text": ClipText,
    "whisper": Whisper,
    "clip_speech": ClipSpeech,
}


def find_teacher(name: str, what: str = "teacher") -> type[Teacher[Any]]:
    if name not in TEACHERS:
        raise InputError(unknown(what, name, TEACHERS))
    return TEACHERS[name]


def teacher_of(spec: FeatureSpec) -> Teacher[Any]:
    teacher = TEACHERS[spec.teacher]
    return teacher.of(teacher.settings_type(**spec.options, **spec.settings))

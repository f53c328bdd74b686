"""`translate`: each caption in other languages, as the features `translate.<code>`."""

from featcache.teachers.translate.base import Translate

__all__ = ["Translate"]

"""The settings of `translate`, whichever of its three sources they choose."""

import os
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from featcache.backbones.endpoint import checked_url, checked_variable
from featcache.languages import PRESETS, Languages, code_of, name_of
from featcache.teachers.base import Settings

PLACEHOLDER = "{language}"

_SUBJECTS = {"sound": "a sound", "video": "a video", "either": "a video or a sound"}
_PROMPT = (
    "The text below describes {subject}. Translate it from {source} into {language}, in that "
    "language's usual script. Keep every event, in the same order, and use the words that a native "
    "speaker would for {detail}. Reply with the translation alone."
)
_DETAILS = {"sound": "each sound", "video": "each action", "either": "actions and sounds"}


class TranslateSettings(Settings):
    # Each source names the few that it keys on. Its checkpoint stands for the table or the model.
    unkeyed = frozenset(
        {"table", "columns", "endpoint", "model", "describes"}
        | {"key_variable", "concurrency", "retries", "timeout_seconds"}
    )

    languages: Languages = Field(PRESETS["indic"], min_length=1)
    language: str | None = None  # of one branch

    table: str | None = Field(None, min_length=1)
    columns: dict[str, str] = Field({})

    endpoint: str | None = Field(None, repr=False)
    key_variable: str | None = Field(None, repr=False)
    concurrency: int = Field(16, ge=1, le=256)
    retries: int = Field(6, ge=0, le=100)
    timeout_seconds: float = Field(120, gt=0, le=3600)

    model: str | None = Field(None, min_length=1)
    precision: Literal["exact"] = "exact"  # in less than float32, a batch could change a word
    source_language: str = "en"
    describes: Literal["sound", "video", "either"] = "either"
    prompt: str | None = Field(None, min_length=1)
    max_tokens: int = Field(512, ge=1)

    _code = field_validator("source_language")(code_of)

    @field_validator("language")
    @classmethod
    def _branch(cls, word: str | None) -> str | None:
        return None if word is None else code_of(word)

    @field_validator("table")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        return path and os.path.abspath(os.path.expanduser(path))

    @field_validator("columns", mode="before")
    @classmethod
    def _pairs(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        pairs = [pair.partition("=") for pair in value.split(",")]
        if not all(role.strip() and column.strip() for role, _, column in pairs):
            raise ValueError("Write it like caption=english,hi=hindi")
        return {role: column for role, _, column in pairs}

    @field_validator("columns")
    @classmethod
    def _roles(cls, columns: dict[str, str]) -> dict[str, str]:
        roles, named = ("caption", "language", "translation"), {}
        for role, column in columns.items():
            try:
                named[role.strip() if role.strip() in roles else code_of(role)] = column.strip()
            except ValueError:
                raise ValueError(f"{role!r} must be {', '.join(roles)} or a code") from None
        return named

    @field_validator("endpoint")
    @classmethod
    def _url(cls, url: str | None) -> str | None:
        return None if url is None else checked_url(url)

    @field_validator("key_variable")
    @classmethod
    def _variable(cls, name: str | None) -> str | None:
        return None if name is None else checked_variable(name)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if not (self.table or self.endpoint or self.model):
            raise ValueError(
                "Say where the translations come from, with --set and one of translate.table=FILE, "
                "translate.endpoint=URL (or openai) and translate.model=HUB_ID_OR_FOLDER"
            )
        if self.table and (self.endpoint or self.model):
            raise ValueError("Give a table, or else an endpoint or a model, but not both")
        if self.prompt and len(self.wanted) > 1 and PLACEHOLDER not in self.prompt:
            raise ValueError(f"For several languages the prompt must hold {PLACEHOLDER}")
        return self

    @property
    def wanted(self) -> tuple[str, ...]:
        return (self.language,) if self.language else self.languages

    @property
    def code(self) -> str:
        (code,) = self.wanted
        return code

    @property
    def instruction(self) -> str:
        """For one branch."""
        if self.prompt:
            return self.prompt.replace(PLACEHOLDER, name_of(self.code))
        return _PROMPT.format(
            subject=_SUBJECTS[self.describes],
            detail=_DETAILS[self.describes],
            source=name_of(self.source_language),
            language=name_of(self.code),
        )

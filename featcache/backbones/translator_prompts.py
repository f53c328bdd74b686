"""Telling a model which language to write, in the way that its family expects."""

import re
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from transformers import AutoConfig, AutoTokenizer

from featcache.backbones.pretrained import loading
from featcache.errors import InputError
from featcache.features.spec import Checkpoint

# Some chat templates state today's date, which would change the translations from day to day.
_FIXED_DATE = "{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}"
_INSTRUCTED = ("t5", "mt5", "umt5")

_tokenizers = weakref.WeakValueDictionary[tuple[str, str], Any]()
_tokenizing = threading.Lock()


class Prompter:
    """`source` and `target` each list the ways to write one language, its usual code first."""

    def __init__(
        self, checkpoint: Checkpoint, source: list[str], target: list[str], instruction: str
    ) -> None:
        identity = checkpoint.identity, source[0]
        with loading(checkpoint) as folder:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self._tokenizer: Any = _tokenizers.get(identity)
            if self._tokenizer is None:
                self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
                _tokenizers[identity] = self._tokenizer
        self._name, self._is_chat = checkpoint.name, not config.is_encoder_decoder
        specials = {*self._tokenizer.all_special_tokens}
        specials |= {t.content for t in self._tokenizer.added_tokens_decoder.values() if t.special}
        self._special = re.compile("|".join(map(re.escape, sorted(specials))) or "$^")
        self.opening: list[int] = []  # the tokens that the reply is made to start with
        if self._is_chat and not self._tokenizer.chat_template:
            raise InputError(f"{self._name} is neither a translation model nor a chat model.")
        self._prefix = f"{instruction}\n\n"
        if not self._is_chat:
            self._address(config, source, target)

    def _address(self, config: Any, source: list[str], target: list[str]) -> None:
        tokenizer, vocabulary = self._tokenizer, self._tokenizer.get_vocab()
        vocabulary |= getattr(tokenizer, "lang_token_to_id", {})
        tasks = getattr(config, "task_specific_params", None) or {}
        if hasattr(tokenizer, "src_lang"):  # NLLB, M2M-100 and mBART-50
            tokenizer.src_lang = self._tag(vocabulary, source).strip("_")
            self._prefix, self.opening = "", [vocabulary[self._tag(vocabulary, target)]]
        elif config.model_type == "marian":
            only = getattr(tokenizer, "target_lang", None)
            tags = [tag for word in target if (tag := f">>{word}<<") in vocabulary]
            several = any(token.startswith(">>") and token.endswith("<<") for token in vocabulary)
            if not tags and (only not in target if only else several):
                raise self._lacks(target)
            self._prefix = f"{tags[0]} " if tags else ""
        elif "<2en>" in vocabulary:  # MADLAD
            if f"<2{target[0]}>" not in vocabulary:
                raise self._lacks(target)
            self._prefix = f"<2{target[0]}> "
        elif any(task.startswith("translation_") for task in tasks):  # T5
            if (task := f"translation_{source[0]}_to_{target[0]}") not in tasks:
                raise self._lacks(target)
            self._prefix = tasks[task]["prefix"]
        elif config.model_type not in _INSTRUCTED:
            raise InputError(f"{self._name} ({config.model_type}) is no known kind of translator.")

    def _tag(self, vocabulary: dict[str, int], spellings: list[str]) -> str:
        code = re.escape(spellings[0])
        forms = [
            f"__{code}__",
            f"{code}_[A-Z]{{2}}",
            *(re.escape(s) for s in spellings if "_" in s),
        ]
        tag = next(filter(re.compile("|".join(forms)).fullmatch, vocabulary), None)
        if tag is None:
            raise self._lacks(spellings)
        return tag

    def _lacks(self, spellings: list[str]) -> InputError:
        return InputError(
            f"{self._name} does not translate {spellings[0]}. Choose another model, or other "
            "languages with --set translate.languages=CODES."
        )

    def __call__(self, captions: Sequence[str]) -> list[list[int]]:
        # A caption is text, and must not end a turn or choose a language.
        texts = [self._prefix + self._special.sub(" ", caption) for caption in captions]
        with _tokenizing:
            if self._is_chat:
                texts = self._tokenizer.apply_chat_template(
                    [[{"role": "user", "content": text}] for text in texts],
                    tokenize=False,
                    add_generation_prompt=True,
                    enable_thinking=False,
                    chat_template=_FIXED_DATE + self._tokenizer.get_chat_template(),
                )
            tokens = self._tokenizer(texts, add_special_tokens=not self._is_chat, verbose=False)
        return list(tokens["input_ids"])

    def text(self, tokens: list[int]) -> str:
        with _tokenizing:
            return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

"""Random weights, but for the tests marked `real_weights`."""

import json
import shutil

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

import featcache
from featcache.backbones.checkpoints import Resolver
from featcache.backbones.pretrained import locate_text_model
from featcache.backbones.translator import Translator
from featcache.backbones.translator_prompts import Prompter
from featcache.errors import InputError
from featcache.features.store import Store
from featcache.languages import spellings
from tests.models import translator as models
from tests.test_translate_table import texts, translate

CAPTIONS = ["a dog barks", "rain", "a man speaks while a door opens and shuts", "birds sing", "x y"]
SAVERS = {
    "nllb": models.save_translator,
    "marian": models.save_marian,
    "m2m": models.save_m2m,
    "chat": models.save_chat,
    "sliding chat": lambda folder: models.save_chat(folder, sliding_window=24),
}
pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")


def library_prompt(family, tokenizer, caption):
    """As each family's documentation has it, with the token that the reply must start with."""
    if "chat" in family:
        return tokenizer(
            f"26 Jul 2024user: Translate.\n\n{caption}<|end|>assistant: "
        ).input_ids, []
    if family == "marian":
        return tokenizer(f">>hin<< {caption}").input_ids, []
    tokenizer.src_lang = "en" if family == "m2m" else "eng_Latn"
    first = tokenizer.convert_tokens_to_ids("__hi__" if family == "m2m" else "hin_Deva")
    return tokenizer(caption).input_ids, [first]


@pytest.mark.parametrize("family", SAVERS)
@torch.inference_mode()
def test_a_batch_gives_the_tokens_of_the_library_one_at_a_time(family, tmp_path):
    folder = SAVERS[family](tmp_path)
    checkpoint = Resolver(Store.at(tmp_path / "s")).resolve("t", str(folder), locate_text_model)
    prompter = Prompter(checkpoint, spellings("en"), spellings("hi"), "Translate.")
    ours = Translator(checkpoint, torch.device("cpu"))
    together = ours.generate(prompter(CAPTIONS), prompter.opening, 24)
    assert len({tuple(tokens) for tokens, _ in together}) > 1

    kind = tf.AutoModelForCausalLM if "chat" in family else tf.AutoModelForSeq2SeqLM
    model, tokenizer = kind.from_pretrained(folder), tf.AutoTokenizer.from_pretrained(folder)
    for caption, (tokens, ended) in zip(CAPTIONS, together, strict=True):
        prompt, opening = library_prompt(family, tokenizer, caption)
        assert (prompter([caption]), prompter.opening) == ([prompt], opening)
        assert ours.generate([prompt], opening, 24) == [(tokens, ended)]
        output = model.generate(
            torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt)),
            do_sample=False,
            num_beams=1,
            max_new_tokens=24 + len(opening),
            forced_bos_token_id=opening[0] if opening else None,
            forced_eos_token_id=None,
        )[0, len(prompt) if "chat" in family else 1 + len(opening) :].tolist()
        assert tokens == (output[:-1] if ended else output)
    assert prompter([f"a{tokenizer.eos_token}b"]) == prompter(["a b"])


def test_languages_share_one_model_and_a_new_one_computes_only_itself(tiny, tmp_path, monkeypatch):
    translate(tmp_path, CAPTIONS, model=tiny("translator"), languages="hi")
    summary = translate(tmp_path, CAPTIONS, model=tiny("translator"), languages="hi,bn")
    assert [counts.computed for counts in summary.features.values()] == [0, 5]
    assert len(set(texts(tmp_path, "hi") + texts(tmp_path, "bn"))) > 5
    loads, load = [], Translator.__init__
    monkeypatch.setattr(Translator, "__init__", lambda *given: loads.append(1) or load(*given))
    translate(tmp_path, ["new"], model=tiny("translator"), languages="hi,bn")
    assert len(loads) == 1


def test_a_text_that_is_cut_off_or_too_long_fails_alone(tiny, tmp_path):
    summary = translate(tmp_path, ["a", "b" * 300], model=tiny("translator"), languages="hi")
    assert [(f.id, f.reason) for f in summary.failures] == [
        ("1", "the model reads fewer than 256 tokens")
    ]
    summary = translate(tmp_path, ["a"], model=tiny("translator"), languages="hi", max_tokens=2)
    assert summary.failures[0].reason == "the translation had not ended after 2 tokens"


def test_a_model_that_cannot_serve_is_refused(tiny, tmp_path):
    def refused(message, model, languages="hi"):
        with pytest.raises(InputError, match=message):
            translate(tmp_path, CAPTIONS, model=model, languages=languages)

    folder = shutil.copytree(tiny("translator"), tmp_path / "model")
    refused("does not translate ja", folder, "hi,ja")
    (tmp_path / "marian").mkdir()
    refused("does not translate ta", models.save_marian(tmp_path / "marian"), "ta")
    refused("translate.endpoint=URL", "gpt-4o-mini")

    weights = load_file(folder / "model.safetensors")
    del weights["model.decoder.layers.1.fc1.weight"]
    save_file(weights, folder / "model.safetensors")
    refused("lack model.decoder.layers.1.fc1.weight", folder)

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    refused("needs code of its own", folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.real_weights
def test_t5_translates_and_knows_its_languages(real_weights, tmp_path):
    model = real_weights("google-t5/t5-small")
    translate(tmp_path, ["The house is wonderful."], model=model, languages="de,fr")
    assert texts(tmp_path, "de") == ["Das Haus ist wunderbar."]
    assert texts(tmp_path, "fr") == ["La maison est merveilleuse."]
    with pytest.raises(InputError, match="does not translate hi"):
        featcache.extract(
            tmp_path / "m.jsonl", tmp_path / "s", "translate", settings={"translate.model": model}
        )

"""A text encoder from transformers, set up to be trained on short texts."""

import json
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import save_file
from torch import Tensor, nn

from featcache.backbones.pretrained import loading
from featcache.errors import InputError
from featcache.features.spec import Checkpoint

_MOST_PADDING, _FEWEST_TOKENS = 1.2, 512  # of a group of texts that run together


class Tokens(NamedTuple):
    """Texts in groups of about one length, as a batch padded to its longest is mostly padding."""

    groups: list[tuple[Tensor, Tensor]]  # ids and mask
    places: Tensor  # of each text among the groups' rows


class _Vocabulary(nn.Module):
    """Trains only the rows that the training texts use. The others get no gradient anyway, and
    in XLM-R they are two thirds of all the weights."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(table, requires_grad=False)
        self.open_rows(torch.zeros(0, dtype=torch.long))

    def open_rows(self, ids: Tensor) -> None:
        ids = ids.to(self.table.device)
        self.ids, self.rows = nn.Buffer(ids), nn.Parameter(self.table[ids])

    def forward(self, ids: Tensor) -> Tensor:
        if not len(self.ids):
            return self.table[ids]
        at = torch.searchsorted(self.ids, ids).clamp(max=len(self.ids) - 1)
        trained = (self.ids[at] == ids)[..., None]
        return torch.where(trained, F.embedding(at, self.rows), self.table[ids])


class TextEncoder(nn.Module):
    """The mean of the last layer's states, through one linear map."""

    def __init__(
        self, checkpoint: Checkpoint, width: int, max_tokens: int, layers: int | None, dropout: bool
    ) -> None:
        super().__init__()
        self.tokenizer, self.network = _load(checkpoint, layers)
        config, self.max_tokens = self.network.config, max_tokens
        if max_tokens > config.max_position_embeddings - 2:
            raise InputError(f"max_tokens is {max_tokens}, more than {checkpoint.name} reads.")
        table = self.network.get_input_embeddings().weight.data
        self.network.set_input_embeddings(_Vocabulary(table))
        self.projection = nn.Linear(config.hidden_size, width)
        nn.init.normal_(self.projection.weight, std=0.02), nn.init.zeros_(self.projection.bias)
        self._dropout, self._tokenizing = dropout, threading.Lock()

    @property
    def vocabulary(self) -> _Vocabulary:
        vocabulary: _Vocabulary = self.network.get_input_embeddings()
        return vocabulary

    def token_ids(self, texts: Iterable[str], cut: bool = True) -> list[list[int]]:
        texts = [unicodedata.normalize("NFC", text) for text in texts]
        with self._tokenizing:  # it keeps its truncation as state
            options = {"truncation": cut, "max_length": self.max_tokens if cut else None}
            ids: list[list[int]] = self.tokenizer(texts, verbose=False, **options)["input_ids"]
        return ids

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        ids, device = self.token_ids(texts), self.projection.weight.device
        order = sorted(range(len(ids)), key=lambda index: -len(ids[index]))
        groups: list[list[list[int]]] = [[]]
        for row in (ids[index] for index in order):
            longest = len(groups[-1][0]) if groups[-1] else 0
            is_full = device.type == "cpu" and longest * len(groups[-1]) >= _FEWEST_TOKENS
            if is_full and longest > _MOST_PADDING * len(row):
                groups.append([])
            groups[-1].append(row)
        pad, padded = self.tokenizer.pad_token_id, []
        for rows in groups:
            lengths = torch.tensor([len(row) for row in rows], device=device)
            table = torch.tensor([row + [pad] * (len(rows[0]) - len(row)) for row in rows])
            padded.append(
                (table.to(device), torch.arange(len(rows[0])).to(device) < lengths[:, None])
            )
        return Tokens(padded, torch.tensor(order, device=device).argsort())

    def forward(self, tokens: Tokens) -> Tensor:
        means = []
        self.network.train(self.training and self._dropout)
        for ids, mask in tokens.groups:
            states = self.network(input_ids=ids, attention_mask=mask).last_hidden_state
            means.append((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
        vectors: Tensor = self.projection(torch.cat(means)[tokens.places])
        return vectors.float()

    @torch.no_grad()
    def save_for_sentence_transformers(self, folder: Path) -> None:
        vocabulary = self.vocabulary
        table = vocabulary.table.index_put((vocabulary.ids,), vocabulary.rows)
        self.network.set_input_embeddings(nn.Embedding.from_pretrained(table))
        try:
            self.network.save_pretrained(folder)
        finally:
            self.network.set_input_embeddings(vocabulary)
        self.tokenizer.save_pretrained(folder)
        width, hidden = self.projection.weight.shape
        modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense"}
        files = {
            "modules.json": [
                {
                    "idx": n,
                    "name": str(n),
                    "path": path,
                    "type": f"sentence_transformers.models.{k}",
                }
                for n, (path, k) in enumerate((modules | {"3_Normalize": "Normalize"}).items())
            ],
            "sentence_bert_config.json": {"max_seq_length": self.max_tokens},
            "1_Pooling/config.json": {
                "word_embedding_dimension": hidden,
                "pooling_mode_mean_tokens": True,
            },
            "2_Dense/config.json": {
                "in_features": hidden,
                "out_features": width,
                "activation_function": "torch.nn.modules.linear.Identity",
            },
        }
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content, indent=1))
        dense = {f"linear.{name}": each for name, each in self.projection.state_dict().items()}
        save_file(dense, folder / "2_Dense/model.safetensors")


def _load(checkpoint: Checkpoint, layers: int | None) -> tuple[Any, Any]:
    hf.logging.set_verbosity_error(), hf.logging.disable_progress_bar()
    with loading(checkpoint) as folder:
        config = hf.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.num_hidden_layers = min(layers or 10**6, config.num_hidden_layers)
        tokenizer = hf.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        network, report = hf.AutoModel.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
        )
    if lacking := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"The weights of {checkpoint.name} lack {lacking[0]}.")
    if pooler := getattr(network, "pooler", None):  # its output is not read
        pooler.requires_grad_(False)
    return tokenizer, network

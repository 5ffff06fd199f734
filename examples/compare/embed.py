"""`embed` beside ONNX Runtime and PyTorch."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from .contest import ROOT, Row, difference, onnx_session, our_time, run, timed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SHORT = "The quick brown fox jumps over the lazy dog."


def load_tokenizer(path: str) -> Any:
    tokenizer = Tokenizer.from_file(path)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    return tokenizer


def inputs_of(tokenizer: Any, sentences: list[str]) -> dict[str, Any]:
    tokens = tokenizer.encode_batch(sentences)
    ids, mask = np.array([t.ids for t in tokens]), np.array([t.attention_mask for t in tokens])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def pool(states: Any, inputs: dict[str, Any]) -> Any:
    total = (inputs["attention_mask"][:, None].astype(np.float32) @ states)[:, 0]
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def with_onnx(session: Any, inputs: dict[str, Any]) -> Any:
    return pool(session.run(None, inputs)[0], inputs)


def with_torch(model: Any, inputs: dict[str, Any]) -> Any:
    with torch.inference_mode():
        states = model(**{name: torch.from_numpy(values) for name, values in inputs.items()})
    return pool(states.last_hidden_state.numpy(), inputs)


def batches(tokenizer: Any) -> dict[str, list[str]]:
    words = (ROOT / "LICENSE-APACHE").read_text().split()
    runs = (" ".join(words[start : start + 20]) for start in range(len(words)))
    return {
        "one sentence": [SHORT],
        "32 of mixed lengths": [" ".join(words[40 * n :][: 8 + 7 * n % 17]) for n in range(32)],
        "32 of one length": [text for text in runs if len(tokenizer.encode(text)) == 26][:32],
    }


def rows(threads: int, _folder: Path) -> Iterator[Row]:
    transformers.logging.set_verbosity_error()
    graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    vocabulary = hf_hub_download(MODEL, "tokenizer.json")
    session, tokenizer = onnx_session(graph, threads), load_tokenizer(vocabulary)
    model = transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False)
    for name, sentences in batches(tokenizer).items():
        inputs = inputs_of(tokenizer, sentences)
        onnx, pytorch = partial(with_onnx, session, inputs), partial(with_torch, model, inputs)
        ours = json.loads(run("embed", "--json", "--", *sentences).stdout)
        mask = inputs["attention_mask"]
        yield Row(
            f"{name}: {mask.sum()} tokens in {mask.shape[0]}×{mask.shape[1]}",
            our_time("embed", "--", *sentences),
            {"ONNX Runtime": timed(onnx), "PyTorch": timed(pytorch)},
            difference(ours, onnx(), pytorch(), limit=1e-4),
        )

    def start_onnx() -> Any:
        inputs = inputs_of(load_tokenizer(vocabulary), [SHORT])
        return with_onnx(onnx_session(graph, threads), inputs)

    start = timed(lambda: run("embed", "--json", SHORT))
    yield Row("start to first vector", start, {"ONNX Runtime": timed(start_onnx)})

"""`classify` beside ONNX Runtime and PyTorch."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from .contest import Row, difference, onnx_session, our_time, run, timed


def rows(threads: int, folder: Path) -> Iterator[Row]:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def with_torch(images: Any) -> Any:
        with torch.inference_mode():
            return model(images)

    # PNG, since JPEG decoders round differently.
    path, differences = folder / "photograph.png", []
    temple, flower = load_sample_images().images
    for pixels in temple[::3, 100:400:3], flower.transpose(1, 0, 2), flower, temple:
        picture = Image.fromarray(pixels)
        picture.save(path)
        images = prepare(picture)[None]
        probabilities, classes = with_torch(images)[0].softmax(0).topk(5)
        ours = np.loadtxt(run("classify", path).stdout.splitlines(), usecols=(0, 1))
        np.testing.assert_array_equal(ours[:, 1], classes.numpy())
        differences.append(difference(ours[:, 0], probabilities.numpy(), limit=2e-3))

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (images,), folder / "net.onnx", input_names=["x"], dynamo=False)
    session = onnx_session(folder / "net.onnx", threads)
    peers = {
        "ONNX Runtime": timed(lambda: session.run(None, {"x": images.numpy()})),
        "PyTorch": timed(lambda: with_torch(images)),
    }
    yield Row("the network", our_time("classify", path, part=1), peers, max(differences))
    resizing = {"Pillow and PyTorch": timed(lambda: prepare(picture))}
    yield Row(f"preparing {picture.width}×{picture.height}", our_time("classify", path), resizing)

"""Models from the hub through the backend, against eager, and in reduced precision against TF32's rounding."""

from statistics import geometric_mean

import pytest
import torch
import transformers
from helpers import recording, steps_of
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class Tf32(TorchFunctionMode):
    """Gives the operands of products a GPU's ten bits of mantissa."""

    def __torch_function__(self, function, _types, arguments=(), keywords=None):
        if function in (functional.conv1d, functional.conv2d, functional.linear):
            mantissas, exponents = zip(*map(torch.frexp, arguments[:2]), strict=True)
            rounded = (torch.ldexp((m * 2048).round() / 2048, e) for m, e in zip(mantissas, exponents, strict=True))
            arguments = (*rounded, *arguments[2:])
        return function(*arguments, **(keywords or {}))


def smooth(*shape):
    return functional.avg_pool1d(torch.randn(*shape[:-1], shape[-1] + 8).flatten(0, -2), 9, 1).view(shape) * 3


def sentences():
    mask = (torch.arange(40) < torch.tensor([[40], [13]])).long()
    return {"input_ids": torch.randint(1000, 20000, mask.shape) * mask, "attention_mask": mask}


# The class, the part that runs, and its inputs.
MODELS = {
    "microsoft/resnet-50": ("AutoModelForImageClassification", "", lambda: {"pixel_values": smooth(1, 3, 224, 224)}),
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", "", sentences),
    "openai/whisper-tiny": ("AutoModel", "encoder", lambda: {"input_features": smooth(1, 80, 3000) / 3}),
    "facebook/detr-resnet-50": ("AutoModelForObjectDetection", "", lambda: {"pixel_values": smooth(1, 3, 160, 192)}),
}


def error_of(got, want):
    return ((got - want).abs().max() / want.abs().max()).item()


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_pretrained(name):
    kind, part, inputs = MODELS[name]
    model, inputs = getattr(transformers, kind).from_pretrained(name).get_submodule(part).eval(), inputs()
    want = model(**inputs)[0]
    with recording() as (made, left):
        assert error_of(torch.compile(model, backend="nnpack")(**inputs)[0], want) < 2e-4
    assert all(map(steps_of, made))
    if "detr" in name:
        assert len(made) <= 3, left
        return
    assert (len(made), left) == (1, [])
    torch.compiler.reset()
    reduced = torch.compile(model, backend="nnpack", options={"freezing": True, "reduced_precision": True})
    error = error_of(reduced(**inputs)[0], want)
    with Tf32():
        limit = error_of(model(**inputs)[0], want)
    print(f"{name}: reduced precision errs by {error:.1e}, and TF32 by {limit:.1e}")
    assert error <= 4 * limit


@torch.no_grad()
def test_a_model_with_loud_channels_in_reduced_precision():
    """One clip's error is a matter of chance, in either rounding, so this takes the geometric mean of many."""
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    time = torch.arange(8000) / 16000
    phases = 2 * torch.pi * torch.linspace(100, 200, 20)[:, None] * time + 20 * (7 * time).cos()
    voices = sum((harmonic * phases).sin() / harmonic for harmonic in range(1, 20)) * (19 * time).sin().clamp(min=0)
    clips = 2 * voices + 0.03 * torch.randn(voices.shape)
    want = model(clips)[0]
    got = torch.compile(model, backend="nnpack", options={"freezing": True, "reduced_precision": True})(clips)[0]
    with Tf32():
        rounded = model(clips)[0]
    error, limit = (geometric_mean(map(error_of, each, want)) for each in (got, rounded))
    print(f"wav2vec2: reduced precision errs by {error:.1e}, and TF32 by {limit:.1e}")
    assert error <= 2 * limit

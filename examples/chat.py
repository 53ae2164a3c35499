"""Answers a question with a language model in 4 bits, and prints its tokens a second.

It needs `pip install . transformers torch onnxruntime-genai onnx-ir`. The first run makes the model's file with ONNX
Runtime's model builder.

Usage: python examples/chat.py "What is the capital of France?"
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer

import nnpack

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build(checkpoint: str, path: Path) -> None:
    options = ["-p", "int4", "-e", "cpu", "-c", str(path.parent / "cache"), "--extra_options", "hf_token=false"]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    subprocess.run([*builder, "-i", checkpoint, "-o", str(path.parent), *options], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--model", type=Path, default=Path("target/smollm-4/model.onnx"))
    parser.add_argument("--tokens", type=int, default=100, help="the most in the answer")
    options = parser.parse_args()
    checkpoint = snapshot_download(CHECKPOINT, allow_patterns=["config.json", "tokenizer*", "model.safetensors"])
    if not options.model.exists():
        build(checkpoint, options.model)
    model = nnpack.Model(options.model)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    config = AutoConfig.from_pretrained(checkpoint)

    conversation = [{"role": "user", "content": options.question}]
    new = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_dict=False)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    cache = {info.name: empty for info in model.inputs if info.name.startswith("past_key_values")}
    length = 0
    times: list[float] = []
    while len(times) < options.tokens and new != [tokenizer.eos_token_id]:
        length += len(new)
        outputs = model.run({"input_ids": np.array([new]), "attention_mask": np.ones((1, length), np.int64), **cache})
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        new = [int(outputs["logits"][0, -1].argmax())]
        times.append(time.perf_counter())
        print(tokenizer.decode(new, skip_special_tokens=True), end="", flush=True)
    if len(times) > 1:
        print(f"\n{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second")


if __name__ == "__main__":
    main()

"""GPT-2 in plain NumPy, with and without the decorator.

    pip install huggingface_hub safetensors 'tokenizers<1'
    python examples/gpt2.py "Alan Turing theorized that computers would one day become"

It downloads `openai-community/gpt2` (550 MB) once. The number of tokens read and remembered changes
on every call, and framejit compiles a few graphs in all, however long the text grows.
"""

import argparse
import math
import time

import numpy as np

import framejit

MODEL = "openai-community/gpt2"
HEADS = 12


def layer_norm(x, weight, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * weight + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def next_logits(weights, tokens, keys, values, start):
    """Read the tokens that follow the `start` remembered ones, and score each possible next one."""

    def linear(x, name, layer):
        return x @ weights[name + ".weight"][layer] + weights[name + ".bias"][layer]

    def normalised(x, name, layer):
        return layer_norm(x, weights[name + ".weight"][layer], weights[name + ".bias"][layer])

    count = len(tokens)
    end = start + count
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][start:end]
    visible = np.arange(end) <= np.arange(start, end)[:, None]
    for layer in range(len(keys)):
        mixed = linear(normalised(x, "ln_1", layer), "attn.c_attn", layer)
        q, k, v = mixed.reshape(count, 3, HEADS, -1).transpose(1, 2, 0, 3)
        keys[layer, :, start:end], values[layer, :, start:end] = k, v
        scores = q @ keys[layer, :, :end].mT / math.sqrt(q.shape[-1])
        attended = softmax(np.where(visible, scores, -np.inf)) @ values[layer, :, :end]
        x = x + linear(attended.transpose(1, 0, 2).reshape(count, -1), "attn.c_proj", layer)
        hidden = gelu(linear(normalised(x, "ln_2", layer), "mlp.c_fc", layer))
        x = x + linear(hidden, "mlp.c_proj", layer)
    return weights["wte.weight"] @ layer_norm(x[-1], weights["ln_f.weight"], weights["ln_f.bias"])


def generate(model, weights, prompt, count):
    """The `count` most likely tokens after the prompt, one after another."""
    layers, width = weights["ln_1.weight"].shape
    shape = (layers, HEADS, len(weights["wpe.weight"]), width // HEADS)
    if not prompt or len(prompt) + count > shape[2]:
        raise ValueError(f"The prompt must not be empty, and the text must fit {shape[2]} tokens.")
    keys, values = np.empty(shape, np.float32), np.empty(shape, np.float32)
    text, start = list(prompt), 0
    for _ in range(count):
        logits = model(weights, np.array(text[start:]), keys, values, start)
        start = len(text)
        text.append(int(logits.argmax()))
    return text[len(prompt) :]


def load():
    """The tokenizer, and the weights with those of all layers stacked along a first axis."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name: array for name, array in stored.items() if not name.startswith("h.")}
    layers = sum(name.endswith("ln_1.weight") for name in stored)
    for name in [
        name[4:] for name in stored if name.startswith("h.0.") and name != "h.0.attn.bias"
    ]:
        weights[name] = np.stack([stored.pop(f"h.{layer}.{name}") for layer in range(layers)])
    return Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")), weights


def main():
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2.")
    default = "Alan Turing theorized that computers would one day become"
    parser.add_argument("prompt", nargs="?", default=default)
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()
    tokenizer, weights = load()
    prompt = tokenizer.encode(options.prompt).ids
    compiled, texts = framejit.compile(next_logits), []
    for title, model in ("NumPy", next_logits), ("compiling", compiled), ("framejit", compiled):
        started = time.perf_counter()
        texts.append(generate(model, weights, prompt, options.tokens))
        print(f"{title:>10}: {time.perf_counter() - started:.2f} s")
    print(options.prompt + tokenizer.decode(texts[-1]))
    print(f"Same tokens: {texts[0] == texts[1] == texts[2]}. Graphs: {framejit.stats().graphs}.")


if __name__ == "__main__":
    main()

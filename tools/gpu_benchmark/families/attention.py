"""Attention on the tensor cores, beside PyTorch's kernels and compiled FlexAttention.

FlexAttention's list of visible blocks is made once, outside the timings. Ours is made on each call.
"""

import importlib

import numpy as np

import framejit
from framejit import nn
from tools.gpu_benchmark.program import Program, Rival

BATCH, HEADS, LENGTH = 4, 16, 4096
DOCUMENT_STARTS = 300, 1800, 2500
WINDOW, CAP = 1024, 30.0


def causal(q, k, v):
    return nn.attention(q, k, v, causal=True)


def unmasked(q, k, v):
    return nn.attention(q, k, v)


def documents(q, k, v, slopes, document):
    """Causal within each of some packed documents, with ALiBi's penalty for distance."""

    def penalised(score, batch, head, query, key):
        return score - slopes[head] * (query - key).astype(np.float32)

    def is_same(batch, head, query, key):
        return document[query] == document[key]

    return nn.attention(q, k, v, causal=True, score_mod=penalised, mask_mod=is_same)


def capped(q, k, v):
    """A sliding window, with Gemma's soft cap on the scores."""
    return nn.attention(
        q, k, v, window=(WINDOW, 0), score_mod=lambda score, *_: CAP * np.tanh(score * (1 / CAP))
    )


_gradient = framejit.grad(lambda q, k, v, w: (causal(q, k, v) * w).sum(dtype=np.float32), (0, 1, 2))


def causal_gradient(q, k, v, w):
    """The forward pass too."""
    return _gradient(q, k, v, w)


def _visible(xp, source):
    query, key = xp.arange(LENGTH)[:, None], xp.arange(LENGTH)
    if source is documents:
        return (key <= query) & (_document(xp)[query] == _document(xp)[key])
    left, right = {unmasked: (LENGTH, LENGTH), capped: (WINDOW, 0)}.get(source, (LENGTH, 0))
    return (query - left <= key) & (key <= query + right)


def _document(xp):
    return xp.asarray(np.searchsorted(DOCUMENT_STARTS, np.arange(LENGTH), "right"), np.int32)


def _in_float64(source, xp, q, k, v, *others):
    """One head at a time."""
    visible, scale = _visible(xp, source), q.shape[-1] ** -0.5
    results = xp.empty((3 if source is causal_gradient else 1, *q.shape))
    for at in np.ndindex(BATCH, HEADS):
        queries, keys, values = (x[at].astype(float) for x in (q, k, v))
        scores = queries @ keys.T * scale
        if source is documents:
            scores -= others[0][at[1]] * (xp.arange(LENGTH)[:, None] - xp.arange(LENGTH))
        scores = xp.where(
            visible, CAP * xp.tanh(scores / CAP) if source is capped else scores, -1e9
        )
        weights = xp.exp(scores - scores.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        found = [weights @ values]
        if source is causal_gradient:
            w = others[0][at].astype(float)
            by_score = weights * (w @ values.T - (w * found[0]).sum(1, keepdims=True)) * scale
            found = [by_score @ keys, by_score.T @ queries, weights.T @ w]
        for result, x in zip(results, found, strict=True):
            result[at] = x
    return list(results)


def _by_sdpa(backend, source):
    def build(torch):
        choices = importlib.import_module("torch.nn.attention")
        attend = torch.nn.functional.scaled_dot_product_attention

        def forward(q, k, v):
            with choices.sdpa_kernel(getattr(choices.SDPBackend, backend)):
                return attend(q, k, v, is_causal=source is not unmasked)

        def gradient(q, k, v, w):
            leaves = [x.detach().requires_grad_() for x in (q, k, v)]
            return torch.autograd.grad(forward(*leaves), leaves, w)

        return gradient if source is causal_gradient else forward

    return Rival("torch", build)


def _by_flex(source):
    def build(torch):
        flex = importlib.import_module("torch.nn.attention.flex_attention")
        document = torch.as_tensor(_document(np), device="cuda")

        def is_visible(batch, head, query, key):
            is_near = (
                document[query] == document[key] if source is documents else query - key <= WINDOW
            )
            return (key <= query) & is_near

        blocks = flex.create_block_mask(is_visible, None, None, LENGTH, LENGTH)

        def attend(q, k, v, slopes=None, _=None):
            def changed(score, batch, head, query, key):
                if source is documents:
                    return score - slopes[head] * (query - key)
                return CAP * torch.tanh(score * (1 / CAP))

            return flex.flex_attention(q, k, v, changed, blocks)

        return torch.compile(attend, dynamic=False)

    return Rival("torch", build)


def _program(source, features):
    def inputs(xp, rng):
        shape, count = (BATCH, HEADS, LENGTH, features), 4 if source is causal_gradient else 3
        arrays = [rng.standard_normal(shape, np.float32).astype(np.float16) for _ in range(count)]
        slopes = xp.asarray(2 ** (-8 * np.arange(1, HEADS + 1) / HEADS), np.float32)
        return (*arrays, slopes, _document(xp)) if source is documents else tuple(arrays)

    if source in (documents, capped):
        rivals = {"flex": _by_flex(source)}
    else:
        rivals = {x: _by_sdpa(f"{x.upper()}_ATTENTION", source) for x in ("cudnn", "flash")}
    # Only visible scores count: two products for each, and five more for a gradient.
    products = 7 if source is causal_gradient else 2
    return Program(
        source,
        inputs,
        rivals,
        f"{source.__name__} {features}",
        runs_on_cupy=False,
        reference=lambda xp, *arrays: _in_float64(source, xp, *arrays),
        tolerance=1e-3,
        operations=2.0 * products * features * BATCH * HEADS * _visible(np, source).sum(),
    )


PROGRAMS = [
    _program(source, features)
    for source in (causal, unmasked, documents, capped, causal_gradient)
    for features in (64, 128)
]

"""PyTorch's side of the comparison: eager, with its fused ops wherever it has them."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from serve import Arrays, serve

Weights = dict[str, torch.Tensor]


def linear(w: Weights, name: str, x: torch.Tensor) -> torch.Tensor:
    return F.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def dense(w: Weights, x: torch.Tensor) -> torch.Tensor:
    return linear(w, "layers.1", linear(w, "layers.0", x).relu_())


def cnn(geometry: list[list[int]], w: Weights, x: torch.Tensor) -> torch.Tensor:
    x = x.permute(0, 3, 1, 2)  # A view: the memory stays channels-last, which is the faster.
    for i, (stride, padding) in enumerate(geometry):
        x = F.conv2d(x, w[f"convs.{i}.weight"], w[f"convs.{i}.bias"], stride, padding)
        x = F.max_pool2d(x.relu_(), 2)
    return linear(w, "out", x.permute(0, 2, 3, 1).flatten(1))


def gpt(w: Weights, tokens: torch.Tensor) -> torch.Tensor:
    x = F.embedding(tokens, w["tokens.weight"]) + w["positions"]
    norm = partial(F.layer_norm, normalized_shape=x.shape[-1:])
    for block in ("blocks.0", "blocks.1"):
        qkv = linear(w, f"{block}.qkv", norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in qkv)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(w, f"{block}.mix", attended.transpose(1, 2).flatten(2))
        hidden = F.gelu(linear(w, f"{block}.up", norm(x)), approximate="tanh")
        x = x + linear(w, f"{block}.down", hidden)
    return linear(w, "out", norm(x))


def rnn(w: Weights, xs: torch.Tensor) -> torch.Tensor:
    """Through the op behind `nn.RNN`, which runs the loop in C++."""
    start = torch.zeros(1, xs.shape[1], len(w["recurrent.weight"]))
    cell = [w["input.weight"], w["recurrent.weight"]]
    _, last = torch.rnn_tanh(xs, start, cell, False, 1, 0.0, True, False, False)
    return linear(w, "out", last[0])


def linalg_step(op: str, a: torch.Tensor, b: torch.Tensor) -> Callable[[], torch.Tensor]:
    f = getattr(torch.linalg, op)
    special = {
        "solve": lambda: f(a, b),
        "solve_triangular": lambda: f(a, b, upper=False),
        "lstsq": lambda: f(a, b).solution,
    }
    if op in ("qr", "svd", "eigh", "slogdet"):
        return lambda: f(a)[-1]
    return special.get(op, lambda: f(a))


def make_step(name: str, weights: Arrays, batch: Arrays) -> Callable[[], torch.Tensor]:
    if "a" in batch:
        return linalg_step(name.rpartition("_")[0], *(torch.from_numpy(batch[x]) for x in "ab"))
    if name == "eager":
        return lambda: ones + ones
    w = {path: torch.from_numpy(weight) for path, weight in weights.items()}
    for path, weight in w.items():
        layout = torch.channels_last if weight.ndim == 4 else torch.contiguous_format
        w[path] = weight.contiguous(memory_format=layout).requires_grad_()
    x, labels = torch.from_numpy(batch["x"]), torch.from_numpy(batch["labels"]).long().flatten()
    models = {"cnn": partial(cnn, batch["geometry"].tolist()), "gpt": gpt, "rnn": rnn}
    forward, sgd = models.get(name[:3], dense), torch.optim.SGD(w.values(), 0.01, fused=True)

    def step() -> torch.Tensor:
        sgd.zero_grad()
        loss = F.cross_entropy(forward(w, x).flatten(0, -2), labels)
        loss.backward()
        sgd.step()
        return loss.detach()

    return step


# The first optimizer imports much of PyTorch, which is start-up and not the step's memory.
ones = torch.ones(4, 4)
torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.01).step()
serve(make_step)

"""Each scenario has a NaN or inf that does no harm, and checks that it has."""

import io
import math
import os

import numpy as np
import torch
import torch.nn.functional as F
from scenarios import run_all, scenario, train
from torch import nn


def is_bad(tensor):
    return not tensor.isfinite().all()


@scenario
def masked_attention():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    causal = nn.Transformer.generate_square_subsequent_mask(4)
    padding = torch.tensor([[0, 0, 0, -math.inf]] * 2)

    def loss_of(_):
        x = layer(torch.randn(2, 4, 8), causal, padding)
        x = attention(x, x, x, attn_mask=causal, key_padding_mask=padding)[0]
        scores = (x @ x.mT).masked_fill(causal < 0, -math.inf) + padding[:, None]
        return (scores.softmax(-1) @ x).mean()

    train(layer, loss_of)
    assert "inf" in str(causal)
    torch.save({"mask": causal}, io.BytesIO())


@scenario
def masked_row_that_is_mended():
    scores = torch.randn(2, 3).masked_fill(torch.tensor([[True], [False]]), -math.inf)
    weights = scores.softmax(-1)
    assert is_bad(weights)
    weights.nan_to_num().sum().item()


@scenario
def sampling():
    logits = torch.randn(2, 5)
    logits[:, 3:] = -math.inf
    logits.log_softmax(-1).tolist()
    torch.multinomial(logits.softmax(-1), 1).tolist()
    logits.argmax(-1).tolist()


def scaled_steps(dtype, scale, **how):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), **how)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale, backoff_factor=0.01)
    for _ in range(5):
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype):
            loss = model(torch.randn(2, 4) * 100).float().mean() * 10
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1).item()
        scaler.step(optimizer)
        scaler.update()
    assert 1 < scaler.get_scale() < scale


@scenario
def grad_scaler():
    scaled_steps(torch.float16, 2.0**20)


@scenario
def grad_scaler_with_fused_adam():
    scaled_steps(torch.float16, 2.0**20, fused=True)


@scenario
def grad_scaler_with_a_huge_scale():
    scaled_steps(torch.bfloat16, 2.0**127)


@scenario
def scaler_by_hand():
    model, scale = nn.Linear(4, 1).half(), 2.0**20
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    for _ in range(4):
        optimizer.zero_grad()
        (model(torch.ones(4).half()).float() * scale).backward()
        if is_bad(model.weight.grad):
            scale /= 16
        else:
            optimizer.step()
    assert scale == 2.0**12


@scenario
def empty():
    torch.use_deterministic_algorithms(True)  # Then it holds NaN for certain.
    model, batch = nn.Linear(3, 1), torch.empty(4, 3)
    assert is_bad(batch)
    str(batch)

    def loss_of(step):
        batch[step] = torch.randn(3)
        return model(torch.add(batch[: step + 1], 1, out=torch.empty(step + 1, 3))).sum()

    train(model, loss_of)


@scenario
def guards():
    model, x = nn.Linear(3, 1), torch.tensor([0.0, 1, 2])

    def loss_of(_):
        logs, ratios = x.log(), x / x
        assert is_bad(logs) and is_bad(ratios)
        clean = torch.where(x > 0, logs, 0) + ratios.nan_to_num() + logs.clamp(min=-9)
        ratios[ratios.isnan()] = 0
        out = model(clean + ratios + ratios.reciprocal().sigmoid())
        return (out + logs).logsumexp(0)

    train(model, loss_of)


@scenario
def sentinels():
    best = torch.tensor(math.inf)
    best.item()
    history = torch.full((4,), math.nan)
    history[0] = torch.minimum(best, torch.tensor(2.0))
    history.tolist()
    history.nanmean().item()
    distances = torch.cdist(torch.randn(3, 2), torch.randn(3, 2)).fill_diagonal_(math.inf)
    distances.min(dim=1).values.sum().item()
    torch.linalg.vector_norm(distances.nan_to_num(posinf=0), math.inf).item()


@scenario
def missing_labels():
    model = nn.Linear(2, 1)
    labels = np.array([1, np.nan, 2, np.nan], np.float32)
    data = torch.utils.data.TensorDataset(torch.randn(4, 2), torch.from_numpy(labels))
    batches = list(torch.utils.data.DataLoader(data, batch_size=2, num_workers=1))

    def loss_of(step):
        x, y = batches[step]
        (y * 2).numpy()
        return F.mse_loss(model(x)[~y.isnan(), 0], y[~y.isnan()])

    train(model, loss_of, steps=2)


@scenario
def forbidden_transitions():
    model = nn.Linear(3, 3)
    with torch.no_grad():
        model.bias[0] = -math.inf
    train(model, lambda _: model(torch.ones(3)).logsumexp(0))
    assert is_bad(model.bias)


@scenario
def gradient_that_a_hook_mends():
    weight = torch.zeros(2, requires_grad=True)
    weight.register_hook(lambda grad: grad.nan_to_num(posinf=0))
    weight.sqrt().sum().backward()
    assert weight.grad.tolist() == [0, 0]


@scenario
def impossible_alignment():
    scores = torch.randn(2, 1, 4, requires_grad=True)
    target, lengths = torch.tensor([[1, 2, 3]]), ([2], [3])
    assert is_bad(F.ctc_loss(scores.log_softmax(-1), target, *lengths))
    F.ctc_loss(scores.log_softmax(-1), target, *lengths, zero_infinity=True).backward()


@scenario
def odd_tensors():
    x = torch.randn(2, 4)
    (torch.nested.nested_tensor([x, x[:1]]) * 2).to_padded_tensor(-math.inf).amax().item()
    (x.to_sparse() * 2).to_dense().sum().item()
    (x.to_sparse_csr() @ x.T).sum().item()
    (x.to_mkldnn() * 2).to_dense().sum().item()
    x.to(torch.float8_e5m2).float().sum().item()
    (x.to("meta") / 0).sum()
    torch.ones([1] * 14).exp().sum().item()
    torch.func.jacrev(torch.sin)(x).sum().item()
    if "TORCHDBG_NAN_CHECK" not in os.environ:  # Tracing fails under the check in Python.
        torch.jit.trace(lambda t: (t + 1).exp().mul_(2), x)(x).sum().item()
    freed = torch.ones(1 << 20)
    freed.untyped_storage().resize_(0)
    freed.detach().new_zeros(1).item()


@scenario
def padded_attention_under_a_scaler():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    padding = torch.arange(32) >= torch.tensor([[32], [2]])
    tail = torch.tensor([0] * 15 + [torch.finfo(torch.float32).min])
    optimizer, scaler = torch.optim.SGD(layer.parameters(), lr=1e-4), torch.amp.GradScaler("cpu")
    for _ in range(16):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            scores = layer(torch.randn(2, 32, 16), src_key_padding_mask=padding).half()
            loss = -(scores + tail.half()).log_softmax(-1)[..., 0].float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


@scenario
def own_scaler_through_data():
    model, scale = nn.Linear(4, 1).half(), 2.0**20
    for _ in range(4):
        model.zero_grad()
        (model(torch.ones(4).half()).float() * scale).backward()
        if not model.weight.grad.isfinite().all():
            scale /= 16
            continue
        for each in model.parameters():
            each.data.add_(each.grad, alpha=-0.01 / scale)


@scenario
def saved_mask_and_a_second_model():
    model = nn.Linear(4, 4)
    model.register_buffer("mask", torch.ones(4, 4).tril().log())
    train(model, lambda _: (model(torch.randn(4, 4)) + model.mask).softmax(-1)[:, 0].sum())
    torch.save(model.state_dict(), io.BytesIO())
    with torch.no_grad():
        nn.Parameter(torch.ones(4)).erfinv_().clamp_(-2, 2)


def normalise(x: torch.Tensor):
    mean, variance = torch.zeros(x.size(1)), torch.ones(x.size(1))
    return torch.batch_norm(x, None, None, mean, variance, True, 0.1, 1e-5, False)


@scenario
def temporaries_that_a_boxed_call_frees():
    # Memory of this size goes back to the system.
    torch.jit.script(normalise)(torch.ones(2, 9_000_000))


run_all()

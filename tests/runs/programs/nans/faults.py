"""Each scenario has one fault, on the line that is marked with its name."""

import io
import threading

import numpy as np
import torch
import torch.nn.functional as F
from scenarios import run_all, scenario, train
from torch import nn
from torch.utils.checkpoint import checkpoint


class Whiten(nn.Module):
    def forward(self, x):
        return (x - x.mean(0)) / x.std(0)  # constant_batch


@scenario
def constant_batch():
    model = nn.Sequential(nn.Linear(3, 5), Whiten(), nn.Linear(5, 1))
    train(model, lambda step: model(torch.randn(2, 3) * (step != 2)).square().mean(), steps=4)


@scenario
def own_distance():
    model = nn.Linear(3, 2)

    def loss_of(_):
        points = model(torch.randn(4, 3))
        squares = (points[:, None] - points).pow(2)  # squares
        return squares.sum(-1).sqrt().mean()  # own_distance

    train(model, loss_of)


@scenario
def log_of_zero():
    model = nn.Linear(4, 3)

    def loss_of(step):
        chances = model(torch.ones(2, 4) * (1000 if step == 1 else 1)).softmax(-1)
        return -chances.log().mean()  # log_of_zero

    train(model, loss_of)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(4, 4)

    def forward(self, x, padding):
        scores = self.query(x) @ x.mT
        scores = scores.masked_fill(padding[:, None], float("-inf"))  # the mask
        return scores.softmax(-1) @ x  # masked_row


@scenario
def masked_row():
    class Model(nn.Module):
        def forward(self, x, lengths):
            return self.blocks[0](x, torch.arange(5) >= lengths[:, None])

    model = Model()
    model.blocks = nn.ModuleList([Attention()])
    train(model, lambda step: model(torch.randn(2, 5, 4), torch.tensor([5, 2 - step])).sum())


@scenario
def half_overflow():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    nn.init.constant_(model[0].weight, 100)

    def loss_of(step):
        with torch.autocast("cpu", torch.float16):
            out = model(torch.full((2, 8), 10.0**step))  # half_overflow
        return out.float().mean() * 1e-9

    train(model, loss_of)


@scenario
def in_place():
    model = nn.Linear(3, 1)
    x = torch.arange(24.0).reshape(4, 6)
    x.mT[1::2].div_(torch.tensor([1.0, 1, 0, 1]))  # in_place
    train(model, lambda _: model(x[:, 1::2]).sum())


@scenario
def large_in_place():
    x = torch.ones(600_000, dtype=torch.bfloat16)
    x[599_999] = -2
    x.sqrt_()  # large_in_place
    x.sum().item()


@scenario
def out_argument():
    x = torch.tensor([1.0, 800.0], dtype=torch.float64)
    torch.exp(x, out=x)  # out_argument
    x.tolist()


@scenario
def boxed():
    torch.ops.aten.div(torch.tensor([3.0]), 0).numpy()  # boxed


@scenario
def complex_numbers():
    spectrum = torch.fft.fft(torch.ones(4))
    (spectrum / spectrum.abs()).real.sum().item()  # complex_numbers


def half_adam(**how):
    model = nn.Embedding(4, 2).half()
    return model, torch.optim.Adam(model.parameters(), **how)


@scenario
def foreach_adam():
    model, optimizer = half_adam(foreach=True)
    model(torch.tensor([1])).sum().backward()
    optimizer.step()  # foreach_adam


@scenario
def fused_adam():
    model = nn.Embedding(4, 2)
    optimizer = torch.optim.Adam(model.parameters(), eps=0, fused=True)
    model(torch.tensor([1])).sum().backward()
    optimizer.step()  # fused_adam


@scenario
def empty_mean():
    model = nn.Linear(2, 1)

    def loss_of(step):
        out = model(torch.randn(2, 2))
        return out[torch.arange(2) >= step].mean()  # empty_mean

    train(model, loss_of)


@scenario
def acos_at_one():
    model = nn.Linear(2, 1)

    def loss_of(step):
        cosine = model(torch.ones(1, 2)) * 0 + step / 2
        return torch.acos(cosine).sum()  # acos_at_one

    train(model, loss_of)


@scenario
def guarded_log():
    weight = torch.tensor([0.0, 2.0], requires_grad=True)
    logs = weight.log()  # guarded_log
    torch.where(weight > 0, logs, 0).sum().backward()


@scenario
def custom_function():
    class Root(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sqrt()

        @staticmethod
        def backward(context, grad):
            return grad * context.saved_tensors[0].rsqrt()  # custom_function

    Root.apply(torch.zeros(2, requires_grad=True)).sum().backward()  # applies Root


@scenario
def checkpointed():
    def part(x):
        return x.pow(0.5)  # checkpointed

    checkpoint(part, torch.zeros(2, requires_grad=True), use_reentrant=False).sum().backward()


@scenario
def pole_under_scaler():
    weight = torch.zeros(2, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler("cpu")
    scaler.scale(weight.sqrt().sum()).backward()  # pole_under_scaler
    scaler.step(optimizer)
    scaler.update()


@scenario
def overflow_without_scaler():
    model = nn.Linear(2, 1).half()

    def loss_of(_):
        out = model(torch.full((1, 2), 300.0).half())  # overflow_without_scaler
        return out.float().sum() * 300

    train(model, loss_of)


@scenario
def scale_runs_out():
    weight = torch.ones(1, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler("cpu", init_scale=1)
    for _ in range(2):
        optimizer.zero_grad()
        small = (weight * 1e-9).half()
        scaler.scale(small.float() * 1e9).backward()  # scale_runs_out
        scaler.step(optimizer)
        scaler.update()


@scenario
def diverging():
    weight = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=1e6)
    train(None, lambda _: weight.square().sum(), 6, optimizer)  # diverging


@scenario
def python_number():
    (torch.ones(2) * np.float64("nan").item()).sum().item()  # python_number


@scenario
def after_a_harmless_one():
    labels = torch.tensor([float("nan"), 4.0, -1.0])
    torch.nan_to_num(torch.zeros(3) / 0)
    roots = labels.sqrt()  # after_a_harmless_one
    roots[~labels.isnan()].sum().item()


@scenario
def from_numpy():
    model, table = nn.Linear(2, 1), np.ones((3, 2, 2), np.float32)
    table[2, 1, 0] = np.nan

    def loss_of(step):
        x = torch.from_numpy(table[step])  # from_numpy
        return model(x.mul_(2)).sum()

    train(model, loss_of)


@scenario
def unwritten():
    torch.use_deterministic_algorithms(True)  # Then it holds NaN for certain.
    weight = nn.Parameter(torch.empty(3))  # unwritten
    (weight * 2).sum().backward()


@scenario
def masked_target():
    logits = torch.zeros(1, 3, requires_grad=True) + torch.tensor([0, float("-inf"), 0])
    F.cross_entropy(logits, torch.tensor([1])).backward()  # masked_target


@scenario
def in_a_thread():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.zeros(1).rsqrt()))  # in_a_thread
    thread.start()
    thread.join()
    torch.save({"made": made}, io.BytesIO())


@scenario
def predictions():
    with torch.inference_mode():
        scores = torch.ones(2, 1).std(dim=1)  # predictions
        scores.argmax()


@scenario
def two_optimizers():
    models = nn.Linear(1, 1), nn.Linear(1, 1)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in models]
    for step in range(4):
        for model, optimizer in zip(models, optimizers, strict=True):
            (model(torch.ones(1)) / (3 - step)).backward()  # two_optimizers
            optimizer.step()


@scenario
def by_hand():
    weight = torch.ones(1, requires_grad=True)
    for step in range(4):
        (weight * (torch.tensor([1.0]) - step).sqrt()).backward()  # by_hand
        weight.data -= 0.1 * weight.grad


@scenario
def under_vmap():
    torch.vmap(torch.log)(torch.zeros(2, 2)).sum().item()  # under_vmap


@scenario
def sparse_gradient():
    table = nn.Embedding(4, 2, sparse=True)
    nn.init.zeros_(table.weight)
    table(torch.tensor([1])).sqrt().sum().backward()  # sparse_gradient


@scenario
def update_through_data():
    model = nn.Linear(2, 1)
    model(torch.tensor([1.0, 0.0])).backward()
    for each in model.parameters():
        each.data -= each.grad / each.grad.abs()  # update_through_data


@scenario
def overflow_beside_a_mask():
    query = torch.full((1, 1, 4, 8), 1e20, requires_grad=True)
    mask, attend = (
        torch.full((4, 4), -torch.inf).triu(1),
        nn.functional.scaled_dot_product_attention,
    )
    attend(query, query, query, mask).sum().backward()  # overflow_beside_a_mask


@scenario
def beside_a_harmless_inf():
    levels = torch.tensor([0.0, 1.0]).log() + torch.tensor([0.0, 100.0])
    powers = levels.exp()  # beside_a_harmless_inf
    (torch.ones(2, requires_grad=True) * powers).sum().backward()


@scenario
def best_class():
    logits = torch.zeros(2, 3) / torch.zeros(2, 1)  # best_class
    torch.max(logits, 1)


@scenario
def inherited_step():
    class Own(torch.optim.SGD):
        def step(self):
            return super().step()

    def loss(step):
        return (model(torch.ones(2)) * 0 + 1.5 - step).sqrt().sum()  # inherited_step

    model = nn.Linear(2, 1)
    torch.optim.SGD(model.parameters())
    train(model, loss, 4, Own(model.parameters()))


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        image = torch.ones(4) if index == 5 else torch.rand(4)
        return {"image": (image - image.mean()) / image.std()}  # in_a_worker


@scenario
def in_a_worker():
    model = nn.Linear(4, 1)
    batches = list(torch.utils.data.DataLoader(Images(), batch_size=2, num_workers=2))
    train(model, lambda step: model(batches[step]["image"]).sum(), steps=4)


run_all()

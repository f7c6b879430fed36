"""Past a depth of 60, autograd moves a nested backward to a thread of its own."""

import os  # noqa: F401 - for the debugger's expressions
import threading  # noqa: F401

import torch


class Nested(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, depth):
        ctx.depth = depth
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        if ctx.depth == 0:
            innermost = grad
            return innermost, None
        with torch.enable_grad():
            Nested.apply(torch.ones(1, requires_grad=True), ctx.depth - 1).backward()
        return grad, None


Nested.apply(torch.ones(1, requires_grad=True), 70).backward()

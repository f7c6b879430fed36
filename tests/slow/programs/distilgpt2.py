"""Training steps of distilgpt2. With `broken`, one activation is written so that it overflows."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class Softplus(torch.nn.Module):
    sharpness = 1.0

    def forward(self, x):
        return torch.log1p(torch.exp(x * self.sharpness)) / self.sharpness  # the fault


folder, variant = sys.argv[1:]
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(folder)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(folder).train()
activation = Softplus()
if variant == "broken":
    model.transformer.h[3].mlp.act = activation
batch = tokenizer(["A debugger must not lie.", "Nor harm."], padding=True, return_tensors="pt")
labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
for _ in range(2):
    loss = model(**batch, labels=labels).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
    activation.sharpness = 100.0

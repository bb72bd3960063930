"""A transformer learns to continue sequences that count up in steps of any size.

With torch in the imports, it is PyTorch's.
"""

import numpy as np

import serrate as torch
from serrate import nn
from serrate.nn import functional as F

SYMBOLS, LENGTH = 11, 12


class Decoder(nn.Module):
    def __init__(self, symbols, length, width):
        super().__init__()
        self.symbols, self.positions = nn.Embedding(symbols, width), nn.Embedding(length, width)
        layer = nn.TransformerEncoderLayer(
            width, 4, 4 * width, dropout=0.0, activation="gelu", batch_first=True
        )
        self.layers = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(width, symbols)
        self.register_buffer("future", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, tokens):
        x = self.symbols(tokens) + self.positions.weight
        return self.head(self.layers(x, self.future, is_causal=True))


def make_model(symbols=SYMBOLS, length=LENGTH, width=32):
    return Decoder(symbols, length, width)


def draw(random, count=16):
    starts, strides = random.integers(SYMBOLS, size=(2, count, 1))
    tokens = torch.from_numpy((starts + strides % 4 * np.arange(LENGTH + 1)) % SYMBOLS)
    return tokens[:, :-1], tokens[:, 1:]


def train(model, steps=200):
    """Yields each step's loss."""
    random = np.random.default_rng(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(steps):
        tokens, following = draw(random)
        loss = F.cross_entropy(model(tokens).flatten(0, 1), following.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(make_model())):
        if step % 20 == 19:
            print(f"step {step + 1:3}: loss {loss:.4f}")

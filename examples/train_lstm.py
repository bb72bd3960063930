"""An LSTM learns to continue waves of any pitch. With torch in the imports, it is PyTorch's."""

import numpy as np

import serrate as torch
from serrate import nn
from serrate.nn import functional as F


class Forecaster(nn.Module):
    def __init__(self, units):
        super().__init__()
        self.memory = nn.LSTM(1, units, num_layers=2, batch_first=True)
        self.head = nn.Linear(units, 1)

    def forward(self, waves):
        states, _ = self.memory(waves)
        return self.head(states)


def make_model():
    return Forecaster(32)


def draw(random, count=16, length=20):
    pitches, phases = random.uniform(0.3, 1.2, (count, 1)), random.uniform(0, 7, (count, 1))
    waves = torch.from_numpy(np.sin(pitches * np.arange(length + 1) + phases)).float()
    return waves[:, :-1, None], waves[:, 1:, None]


def train(model, steps=200):
    """Yields each step's loss."""
    random = np.random.default_rng(0)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(steps):
        waves, following = draw(random)
        loss = F.mse_loss(model(waves), following)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(make_model())):
        if step % 20 == 19:
            print(f"step {step + 1:3}: loss {loss:.4f}")

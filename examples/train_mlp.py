"""An MLP learns which arm of a spiral a point lies on.

With torch in the imports, it is PyTorch's.
"""

import numpy as np

import serrate as torch
from serrate import nn
from serrate.nn import functional as F

ARMS = 3


def make_model(inputs=2, width=64, classes=ARMS):
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, classes))


def draw(random, count=128):
    arms, radii = random.integers(ARMS, size=count), random.uniform(0.2, 2, count)
    angles = 2 * np.pi * arms / ARMS + 2 * radii + random.normal(0, 0.3, count)
    points = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    return torch.from_numpy(points).float(), torch.from_numpy(arms)


def train(model, steps=200):
    """Yields each step's loss."""
    random = np.random.default_rng(0)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(steps):
        points, arms = draw(random)
        loss = F.cross_entropy(model(points), arms)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(make_model())):
        if step % 20 == 19:
            print(f"step {step + 1:3}: loss {loss:.4f}")

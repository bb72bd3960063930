"""A CNN learns the direction of noisy stripes. With torch in the imports, it is PyTorch's."""

import numpy as np

import serrate as torch
from serrate import nn
from serrate.nn import functional as F

DIRECTIONS, SIDE = 8, 12


def stage(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def make_model():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, DIRECTIONS)
    return nn.Sequential(stage(1, 8), stage(8, 16), *head)


def draw(random, count=16):
    directions = random.integers(DIRECTIONS, size=count)
    angles = np.pi / DIRECTIONS * directions.reshape(count, 1, 1, 1)
    down, across = np.indices((SIDE, SIDE))
    phases = down * np.cos(angles) + across * np.sin(angles) + random.uniform(0, 7, angles.shape)
    images = np.sin(phases) + random.normal(0, 0.5, phases.shape)
    return torch.from_numpy(images).float(), torch.from_numpy(directions)


def train(model, steps=200):
    """Yields each step's loss."""
    random = np.random.default_rng(0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    for _ in range(steps):
        images, directions = draw(random)
        loss = F.cross_entropy(model(images), directions)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(make_model())):
        if step % 20 == 19:
            print(f"step {step + 1:3}: loss {loss:.4f}")

"""Find the likeliest ImageNet classes of a picture with ResNet-18.

    pip install -e ".[examples]"
    python examples/resnet18.py [PICTURE]

With no picture, it looks at a chessboard. Classes are printed by number, in the order of their
WordNet IDs. The first run downloads the timm project's weights (47 MB) from Hugging Face.
"""

import sys

import numpy as np

import serrate as torch
from serrate import nn

REPOSITORY = "timm/resnet18.a1_in1k"
SIDE, MEAN, DEVIATION = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def convolution(inputs, outputs, taps, stride=1):
    return nn.Conv2d(inputs, outputs, taps, stride, padding=taps // 2, bias=False)


class Residual(nn.Module):
    """One that doubles the channels also halves the image."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(convolution(inputs, outputs, 1, stride))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x):
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return change.add_(self.downsample(x)).relu_()


def resnet18():
    """Its parts have the names that the published weights use."""
    model = nn.Sequential()
    model.conv1, model.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
    model.shrink = nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        stage = nn.Sequential(Residual(inputs, outputs), Residual(outputs, outputs))
        model.add_module(f"layer{number}", stage)
    model.average = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.fc = nn.Linear(512, 1000)
    return model


def pretrained():
    from huggingface_hub import hf_hub_download

    model = resnet18()
    model.load_state_dict(torch.load(hf_hub_download(REPOSITORY, "model.safetensors")))
    return model.eval()


def read(path):
    """The middle of a picture, as bytes: [SIDE, SIDE, 3]."""
    from PIL import Image, ImageOps

    with Image.open(path) as picture:
        return np.array(ImageOps.fit(picture.convert("RGB"), (SIDE, SIDE)))


def chessboard():
    squares = np.indices((SIDE, SIDE, 3))[:2] // (SIDE // 8)
    return (squares.sum(0) % 2 * 255).astype(np.uint8)


def prepared(pixels):
    """A batch of one image, scaled as in training: [1, 3, SIDE, SIDE]."""
    image = (torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)
    return image.permute(2, 0, 1)[None]


def main(path=None):
    with torch.no_grad():
        logits = pretrained()(prepared(read(path) if path else chessboard()))
    chances, classes = logits[0].softmax(0).topk(5)
    for chance, number in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"{chance:6.1%}  class {number}")


if __name__ == "__main__":
    main(*sys.argv[1:2])

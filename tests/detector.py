"""A small anchor-free detector of drawn shapes, with YOLOv8's output: (batch, 4 + classes, anchors).

Boxes, in the pixels of a frame of 640, share that output with scores from 0 to 1.
"""

import functools

import numpy as np
import torch
from torch import nn
from torch.nn import functional

CLASSES = ("circle", "square", "triangle")
SIZE, FRAME, STRIDES = 64, 640, (8, 16)
_LARGE = 9  # The radius from which a shape belongs to the coarser stride.


def _block(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def _centres(stride):
    along = (torch.arange(SIZE // stride) + 0.5) * stride
    return torch.cartesian_prod(along, along).flip(1)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(_block(3, 8, 2), _block(8, 16, 2), _block(16, 32, 2), _block(32, 32))
        self.coarse = nn.Sequential(_block(32, 32, 2), _block(32, 32))
        self.sides = nn.ModuleList(nn.Conv2d(32, 4, 1) for _ in STRIDES)
        self.classes = nn.ModuleList(nn.Conv2d(32, len(CLASSES), 1) for _ in STRIDES)
        for sides, classes in zip(self.sides, self.classes, strict=True):
            nn.init.constant_(sides.bias, 1)
            nn.init.constant_(classes.bias, -4)
        strides = [torch.full(((SIZE // stride) ** 2,), float(stride)) for stride in STRIDES]
        self.register_buffer("strides", torch.cat(strides))
        self.register_buffer("anchors", torch.cat(list(map(_centres, STRIDES))).T / self.strides)

    def heads(self, x):
        """Each anchor's distances to the four sides, in strides, and its logits."""
        levels = [fine := self.fine(x), self.coarse(fine)]
        return [
            torch.cat([head(level).flatten(2) for head, level in zip(heads, levels, strict=True)], 2)
            for heads in (self.sides, self.classes)
        ]

    def forward(self, x):
        sides, logits = self.heads(x)
        first, last = self.anchors - sides[:, :2], self.anchors + sides[:, 2:]
        boxes = torch.cat([(first + last) / 2, last - first], 1) * (self.strides * FRAME / SIZE)
        return torch.cat([boxes, logits.sigmoid()], 1)


def _scenes(count, seed):
    """Pictures with up to two shapes, in opposite corners, and each shape's centre, radius and class."""
    random = functools.partial(torch.rand, generator=torch.Generator().manual_seed(seed))
    images = 0.25 * random(count, 3, 1, 1) + 0.15 * random(count, 3, SIZE, SIZE)
    centres = 14 + 8 * random(count, 2, 2) + torch.tensor([[0], [28]])
    centres = torch.where(random(count, 1, 2) < 0.5, centres, SIZE - centres)
    radii, classes = 6 + 7 * random(count, 2), (len(CLASSES) * random(count, 2)).long()
    present, pixels = random(count, 2) < 0.85, torch.arange(SIZE) + 0.5
    for shape in range(2):
        x, y = ((pixels - centres[:, shape, axis, None]) / radii[:, shape, None] for axis in (0, 1))
        x, y = x[:, None].abs(), y[:, :, None]
        forms = torch.stack([x**2 + y**2 < 1, (x < 1) & (y.abs() < 1), (y < 1) & (2 * x < y + 1)], 1)
        inside = forms[torch.arange(count), classes[:, shape]] & present[:, shape, None, None]
        images = torch.where(inside[:, None], 0.6 + 0.4 * random(count, 3, 1, 1), images)
    return images, centres, radii, classes, present


def pictures(count, seed):
    return _scenes(count, seed)[0]


def _targets(network, centres, radii, classes, present):
    """An anchor answers for a shape of its stride's size whose centre is near."""
    offsets = centres[..., None] / network.strides - network.anchors
    suited = (radii >= _LARGE)[..., None] == (network.strides == STRIDES[1])
    owns = ((offsets.abs().amax(2) < 0.75) & suited & present[..., None]).float()
    sides = radii[..., None, None] / network.strides + torch.cat([-offsets, offsets], 2)
    scores = torch.einsum("nsa,nsc->nca", owns, functional.one_hot(classes, len(CLASSES)).float())
    return (sides * owns[:, :, None]).sum(1), scores, owns.sum(1, keepdim=True)


@functools.cache
def trained(steps=600):
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(0)
        network, (images, *shapes) = Detector(), _scenes(1024, seed=2**20)
        targets = _targets(network, *shapes)
        optimiser = torch.optim.Adam(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
        for batch in torch.randint(len(images), (steps, 16)):
            (sides, logits), (true_sides, scores, owned) = (
                network.heads(images[batch]),
                (target[batch] for target in targets),
            )
            loss = functional.binary_cross_entropy_with_logits(logits, scores, reduction="sum")
            optimiser.zero_grad()
            ((loss + ((sides - true_sides).abs() * owned).sum()) / owned.sum()).backward()
            optimiser.step()
            schedule.step()
    return network.eval()


def _overlap(a, b):
    """Intersection over union, of boxes as centre and size."""
    first = np.maximum(a[:2] - a[2:] / 2, b[:2] - b[2:] / 2)
    shared = (np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2) - first).clip(0).prod()
    return shared / max(a[2:].prod() + b[2:].prod() - shared, 1e-9)


def _is_among(label, box, others, overlap):
    return any(label == other and _overlap(box, place) >= overlap for other, place in others)


def detections(output, confidence=0.5):
    """The class and box of each object in one picture's output, after non-maximum suppression."""
    boxes, scores, found = output[:4].T, output[4:].T, []
    for anchor in np.argsort(-scores.max(axis=1)):
        label = int(scores[anchor].argmax())
        if scores[anchor, label] >= confidence and not _is_among(label, boxes[anchor], found, 0.45):
            found.append((label, boxes[anchor]))
    return found


def share_kept(expected, actual):
    """Of the detections in a batch of outputs, those that `actual` has too, by class and an IoU of 0.7."""
    kept = [
        _is_among(label, box, found, 0.7)
        for wanted, output in zip(np.asarray(expected), np.asarray(actual), strict=True)
        for found in [detections(output)]
        for label, box in detections(wanted)
    ]
    return sum(kept) / len(kept)

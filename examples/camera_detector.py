"""A detector that goes from a camera's bytes to boxes after suppression, in one int8 program.

    python -m examples.camera_detector [--target cortex-m55] [--export FOLDER]

It trains for a few seconds on drawn frames of squares and discs. Resizing, normalization, decoding
and suppression are all part of the module, so the device has nothing to do around the call.
"""

import argparse
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._higher_order_ops import scan

import tinsmith

HEIGHT, WIDTH = 96, 128
CELL = 8
"""The pixels of the frame, along each side, that one position of the network's head stands for."""
CLASSES = ("square", "disc")
MOST_BOXES = 6
LEAST_SCORE, MOST_OVERLAP = 0.5, 0.3


def overlaps(box: Tensor, boxes: Tensor) -> Tensor:
    """Returns the intersection over union of a box with each of several."""
    sides = boxes[:, 2:].minimum(box[..., 2:]) - boxes[:, :2].maximum(box[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    areas = [(x[..., 2:] - x[..., :2]).prod(-1) for x in (box, boxes)]
    return shared / (areas[0] + areas[1] - shared)


def suppress(boxes: Tensor, scores: Tensor) -> Tensor:
    """Returns the indices of the best boxes that do not overlap, and then -1.

    This `scan` becomes a loop in C. With torchvision, the following compiles as well:

        kept = (scores > LEAST_SCORE).nonzero()[:, 0]
        kept = kept[torchvision.ops.nms(boxes[kept], scores[kept], MOST_OVERLAP)]
        return F.pad(kept, (0, MOST_BOXES), value=-1)[:MOST_BOXES]
    """

    def keep_the_best(remaining: Tensor, _turn: Tensor) -> tuple[Tensor, Tensor]:
        score, best = remaining.max(0, keepdim=True)
        remaining = remaining.masked_fill(~(overlaps(boxes[best], boxes) <= MOST_OVERLAP), 0)
        return remaining, torch.where(score > LEAST_SCORE, best, -1)

    return scan(keep_the_best, scores, torch.arange(MOST_BOXES))[1].flatten()


class Detector(nn.Module):
    """Takes a frame of `[1, height, width, 3]` bytes, and gives boxes, scores and classes.

    Each has `MOST_BOXES` rows: the detections from left to right, then zeros with the class -1.
    """

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
            convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

        self.body = nn.Sequential(*block(3, 8, 2), *block(8, 24, 2), *block(24, 24, 1))
        self.presence, self.kind = nn.Conv2d(24, 1, 1), nn.Conv2d(24, len(CLASSES), 1)
        self.reach = nn.Conv2d(24, 4, 1)
        cells = torch.cartesian_prod(torch.arange(HEIGHT // CELL), torch.arange(WIDTH // CELL))
        self.register_buffer("centres", (cells.flip(1) + 0.5) * CELL)

    def predict(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each cell's box, its logit of holding an object, and its classes' logits."""
        small = F.interpolate(frames.permute(0, 3, 1, 2), scale_factor=0.5, mode="bilinear")
        features = self.body((small / 255 - 0.45) / 0.25)
        reach, presence, kinds = (
            head(features).flatten(2).mT for head in (self.reach, self.presence, self.kind)
        )
        sides = reach * CELL
        boxes = torch.cat([self.centres - sides[..., :2], self.centres + sides[..., 2:]], -1)
        return boxes, presence[..., 0], kinds

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes, presence, kinds = (x[0] for x in self.predict(frame))
        scores = presence.sigmoid()
        kept = suppress(boxes, scores)
        # Nearly equal scores rank differently in int8, so they would make a poor order of rows.
        kept = kept[torch.where(kept >= 0, self.centres[kept, 0], WIDTH).argsort(stable=True)]
        return (
            torch.where(kept[:, None] >= 0, boxes[kept], 0),
            torch.where(kept >= 0, scores[kept], 0),
            torch.where(kept >= 0, kinds[kept].argmax(1), -1),
        )


def draw(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns noisy frames with a shape in each half, and those shapes' boxes and classes."""
    classes, radii = torch.randint(len(CLASSES), (count, 2)), 9 + 5 * torch.rand(count, 2, 1)
    room = torch.tensor([WIDTH / 2 - 32, HEIGHT - 32])
    centres = 16 + room * torch.rand(count, 2, 2) + torch.tensor([[0, 0], [WIDTH / 2, 0]])
    across = (torch.arange(WIDTH) - centres[..., :1]).abs()[:, :, None] / radii[..., None]
    down = (torch.arange(HEIGHT) - centres[..., 1:]).abs()[..., None] / radii[..., None]
    inside = (
        torch.where(classes[..., None, None] == 0, across.maximum(down), across.hypot(down)) < 1
    )
    ink = torch.einsum("nshw,nsc->nhwc", inside.float(), 70 + 70 * torch.rand(count, 2, 3))
    frames = 30 + 40 * torch.rand(count, 1, 1, 3) + ink + 30 * torch.rand(1, HEIGHT, WIDTH, 3)
    return frames.byte(), torch.cat([centres - radii, centres + radii], -1), classes


def trained_detector(steps: int = 200) -> Detector:
    """Trains every cell near an object's centre to predict it, which leaves duplicates."""
    model = Detector()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=steps)
    for _ in range(steps):
        frames, boxes, classes = draw(8)
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        distances, nearest = torch.cdist(model.centres[None], centres).min(2)
        near, each = distances < CELL, torch.arange(len(frames))[:, None]
        found, presence, kinds = model.predict(frames)
        loss = 10 * F.binary_cross_entropy_with_logits(presence, near.float())
        loss += F.cross_entropy(kinds[near], classes[each, nearest][near])
        loss += F.l1_loss(found[near], boxes[each, nearest][near]) / CELL
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def count_found(program: tinsmith.Program, count: int) -> tuple[int, int]:
    """Returns how many shapes in new frames get a box of their class, and how many boxes came."""
    found = given = 0
    for frame, truths, classes in zip(*draw(count), strict=True):
        boxes, _, kinds = program(frame[None])
        given += int((kinds >= 0).sum())
        for truth, kind in zip(truths, classes, strict=True):
            found += bool(((overlaps(truth, boxes) > 0.5) & (kinds == kind)).any())
    return found, given


def main(arguments: Sequence[str] | None = None) -> tinsmith.Program:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--target", default="host")
    parser.add_argument("--export", metavar="FOLDER", help="write the program here, as C")
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    model, samples = trained_detector(), draw(32)[0].split(1)
    program = tinsmith.compile(model, (samples[0],), options.target, "int8", samples)
    print(program.report)
    found, given = count_found(program, 20)
    print(f"In 20 new frames it gave {given} boxes, and found {found} of the 40 shapes.")
    if options.export:
        program.export(options.export, "detector")
    return program


if __name__ == "__main__":
    main()

"""Box arithmetic in torch, on (..., 5) boxes as in flawline.geometry. Shapes broadcast."""

import math

import torch
from torch import Tensor

_RADIANS = math.pi / 180
_PIXEL_GRID = 24  # points a side
_PIXEL_EDGE = 12.0  # how steeply membership falls at a box's edge, per half side
_LARGEST_GROWTH = 4.0  # as a logarithm


def cell_centres(level: Tensor, stride: int) -> Tensor:
    """(rows x columns, 2) x and y, in pixels, for a (B, channels, rows, columns) map."""
    y, x = torch.meshgrid(*(torch.arange(side, device=level.device) for side in level.shape[2:]), indexing="ij")
    return (torch.stack([x, y], dim=2).flatten(0, 1).float() + 0.5) * stride


def to_xyxy(boxes: Tensor) -> Tensor:
    """For upright boxes."""
    return torch.cat([boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2], dim=-1)


def turn(x: Tensor, y: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    """From a box's own axes to the frame's. The negative angle goes the other way."""
    cos, sin = (degrees * _RADIANS).cos(), (degrees * _RADIANS).sin()
    return x * cos + y * sin, y * cos - x * sin


def overlap(first: Tensor, second: Tensor, rotated: bool) -> Tensor:
    """IoU. For rotated boxes, a smooth stand-in that comes close to it around 0.5."""
    if rotated:
        return gaussian_similarity(first, second) ** 1.5
    (x1, y1, w1, h1, _), (x2, y2, w2, h2, _) = first.unbind(-1), second.unbind(-1)
    width = torch.minimum((w1 + w2) / 2 - (x1 - x2).abs(), torch.minimum(w1, w2)).clamp(min=0)
    height = torch.minimum((h1 + h2) / 2 - (y1 - y2).abs(), torch.minimum(h1, h2)).clamp(min=0)
    return width * height / (w1 * h1 + w2 * h2 - width * height).clamp(min=1e-6)


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """For upright boxes (Rezatofighi et al., 2019). Unlike torchvision's, it can run in a CUDA graph."""
    sides, others = first[..., 2:4], second[..., 2:4]
    common = torch.minimum((sides + others) / 2 - (first[..., :2] - second[..., :2]).abs(), sides.minimum(others))
    shared, hull = _area(common.clamp(min=0)), _area(sides + others - common)
    union = _area(sides) + _area(others) - shared
    return shared / (union + 1e-7) - (hull - union) / (hull + 1e-7)


def gaussian_similarity(first: Tensor, second: Tensor) -> Tensor:
    """One minus the Hellinger distance between the boxes' Gaussians (Llerena et al., ProbIoU, 2021)."""

    def covariance(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        along, across = boxes[..., 2] ** 2 / 12 + 0.1, boxes[..., 3] ** 2 / 12 + 0.1
        cos, sin = (boxes[..., 4] * _RADIANS).cos(), (boxes[..., 4] * _RADIANS).sin()
        xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
        return xx, yy, (across - along) * cos * sin, (along * across).log()

    (xx1, yy1, xy1, log1), (xx2, yy2, xy2, log2) = covariance(first), covariance(second)
    xx, yy, xy = (xx1 + xx2) / 2, (yy1 + yy2) / 2, (xy1 + xy2) / 2
    dx, dy, determinant = (
        first[..., 0] - second[..., 0],
        first[..., 1] - second[..., 1],
        (xx * yy - xy**2).clamp(min=1e-3),
    )
    distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (8 * determinant) + (
        2 * determinant.log() - log1 - log2
    ) / 4
    return 1 - (1 - (-distance.clamp(1e-5, 20)).exp()).sqrt()


def pixel_iou_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """The wood paper's -ln(IoU), from each point's soft membership of both boxes. (N, 5) twice → (N,).

    The points lie on a grid around the label, in its own axes, so a hairline gets as many as a knot.
    """
    steps = torch.linspace(-1.3, 1.3, _PIXEL_GRID, device=boxes.device)
    u, v = (axis.flatten() for axis in torch.meshgrid(steps, steps, indexing="ij"))
    cx, cy, w, h, degrees = truth[..., None].unbind(1)
    x, y = turn(u * w / 2, v * h / 2, degrees)
    bx, by, bw, bh, its_degrees = boxes[..., None].unbind(1)
    along, across = turn(x + cx - bx, y + cy - by, -its_degrees)

    in_truth, in_box = _membership(u, v), _membership(2 * along / bw, 2 * across / bh)
    # In units of the label's area. The box's follows from its sides, since the grid may not cover it.
    shared = (in_truth * in_box).sum(dim=1) / (in_truth**2).sum()
    return -(shared / (1 + (bw * bh / (w * h))[:, 0] - shared).clamp(min=shared) + 1e-4).log()


def decode(deltas: Tensor, anchors: Tensor, rotated: bool) -> Tensor:
    """Faster R-CNN's box coding, in the anchor's own axes. The last of the five deltas counts only if `rotated`."""
    dx, dy, degrees = deltas[..., 0] * anchors[..., 2], deltas[..., 1] * anchors[..., 3], anchors[..., 4]
    if rotated:
        dx, dy = turn(dx, dy, degrees)
    sides = anchors[..., 2:4] * deltas[..., 2:4].clamp(-_LARGEST_GROWTH, _LARGEST_GROWTH).exp()
    degrees = degrees + deltas[..., 4] / _RADIANS if rotated else torch.zeros_like(dx)
    return torch.stack([anchors[..., 0] + dx, anchors[..., 1] + dy, sides[..., 0], sides[..., 1], degrees], dim=-1)


def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    """The deltas that `decode` turns into these boxes, turning the anchor by at most 45 degrees."""
    quarters = ((boxes[..., 4] - anchors[..., 4]) / 90).round()
    sides = torch.where(quarters[..., None] % 2 == 0, boxes[..., 2:4], boxes[..., 2:4].flip(-1))
    dx, dy = (boxes[..., :2] - anchors[..., :2]).unbind(-1)
    shift = torch.stack(turn(dx, dy, -anchors[..., 4]), dim=-1)
    angle = (boxes[..., 4] - anchors[..., 4] - 90 * quarters) * _RADIANS
    return torch.cat([shift / anchors[..., 2:4], (sides / anchors[..., 2:4]).log(), angle[..., None]], dim=-1)


def as_guesses(boxes: Tensor, probabilities: Tensor) -> Tensor:
    """(B, N, 5) and (B, N, classes) → a network's output."""
    probabilities = probabilities.clamp(1e-6, 1 - 1e-4)
    return torch.cat([boxes, probabilities.log() - (1 - probabilities).log()], dim=2).transpose(1, 2)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _membership(u: Tensor, v: Tensor) -> Tensor:
    """For coordinates in half sides from the centre."""
    return (_PIXEL_EDGE * (1 - u.abs())).sigmoid() * (_PIXEL_EDGE * (1 - v.abs())).sigmoid()

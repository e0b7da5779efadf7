"""Which of the parts that are being followed is which of those in a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from flawline.belts.layout import Edges, Size
from flawline.belts.parts import Part
from flawline.belts.regions import area, common, visible
from flawline.geometry import intersection_xyxy


@dataclass
class Match:
    """Regions go by their positions in the frame's list."""

    found: dict[Part, int]
    hidden: dict[Part, int] = field(default_factory=dict)  # it has run into another, and shares that one's region
    pieces: set[Part] = field(default_factory=set)  # it was only a piece of another
    new: list[int] = field(default_factory=list)


def match_parts(
    places: Mapping[Part, Edges], regions: Sequence[Edges], size: Size, slack: float, loose: float
) -> Match:
    """`places` are where the belt should have carried them, within `slack`. Those left over get a `loose` try."""
    near = {part: place for part, place in places.items() if area(visible(place, size, 2 * loose))}
    match = Match(_pair(near, dict(enumerate(regions)), size, slack))
    for part in (part for part in near if part not in match.found):
        inside = visible(near[part], size)
        cover = next((j for j, box in enumerate(regions) if area(common(box, inside)) > 0.6 * area(inside)), None)
        if cover is not None and part.whole and part.seen > 1:
            match.hidden[part] = cover
        elif cover is not None and not part.done:
            match.pieces.add(part)
    settled, taken = {*match.found, *match.hidden, *match.pieces}, {*match.found.values(), *match.hidden.values()}
    left_over = {j: box for j, box in enumerate(regions) if j not in taken}
    match.found |= _pair({part: near[part] for part in near if part not in settled}, left_over, size, loose)
    match.new = sorted(left_over.keys() - set(match.found.values()))
    return match


def _pair(places: Mapping[Part, Edges], regions: Mapping[int, Edges], size: Size, slack: float) -> dict[Part, int]:
    """The best fits first. At the picture's edge, one may be a small piece of the other."""
    expected = {part: box for part, place in places.items() if area(box := visible(place, size, 2 * slack))}
    if not expected or not regions:
        return {}
    first, second = (
        np.array([*boxes]) + slack * np.array([-1, -1, 1, 1]) for boxes in (expected.values(), regions.values())
    )
    areas, others = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    shared = intersection_xyxy(first, second)
    fit = np.where(shared > 0.4 * np.minimum.outer(areas, others), shared / (areas[:, None] + others - shared), 0)
    parts, numbers, pairs = list(expected), list(regions), dict[Part, int]()
    for i, j in sorted(np.argwhere(fit).tolist(), key=lambda both: -fit[both[0], both[1]]):
        if parts[i] not in pairs and numbers[j] not in pairs.values():
            pairs[parts[i]] = numbers[j]
    return pairs

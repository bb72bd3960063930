"""A search along a line for a step that meets the strong Wolfe conditions.

It follows Nocedal and Wright's Numerical Optimization, section 3.5: lengthen the step until a
stretch must hold such a point, then narrow that stretch by cubic interpolation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from serrate.core.tensor import Tensor

_DECREASE, _FLATNESS = 1e-4, 0.9
_SHORTEST_MOVE = 1e-9
_MARGIN = 0.1


class Point(NamedTuple):
    """The objective at a place on the line."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def _lowest(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic through both points is lowest, within bounds; their middle if nowhere."""
    left, right = sorted((a, b), key=lambda each: each.step)
    width = right.step - left.step
    if width > 0:
        bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        discriminant = bend * bend - left.slope * right.slope
        if 0 <= discriminant < math.inf:
            root = math.sqrt(discriminant)
            if divisor := right.slope - left.slope + 2 * root:
                place = right.step - width * (right.slope + root - bend) / divisor
                return min(max(place, least), most)
    return (least + most) / 2


class WolfeSearch:
    """One search from `origin`, which calls `probe` once and then at most `budget` more times.

    `reach` is how far a step of 1 moves the parameter that moves most.
    """

    def __init__(
        self, probe: Callable[[float], Point], origin: Point, reach: float, budget: int
    ) -> None:
        self.probe, self.origin, self.reach, self.budget = probe, origin, reach, budget

    def _is_too_high(self, point: Point) -> bool:
        """A loss of NaN is."""
        return not point.loss <= self.origin.loss + _DECREASE * point.step * self.origin.slope

    def _is_flat(self, point: Point) -> bool:
        return abs(point.slope) <= -_FLATNESS * self.origin.slope

    def run(self, first_step: float) -> Point:
        behind, point = self.origin, self.probe(first_step)
        for tried in range(self.budget):
            left = self.budget - tried
            if self._is_too_high(point) or (tried > 1 and point.loss >= behind.loss):
                return self._narrow(behind, point, left)
            if self._is_flat(point):
                return point
            if point.slope >= 0:
                return self._narrow(behind, point, left)
            nearest = point.step + (point.step - behind.step) / 100
            behind, point = point, self.probe(_lowest(behind, point, nearest, 10 * point.step))
        return point if point.loss < self.origin.loss else self.origin

    def _narrow(self, best: Point, other: Point, budget: int) -> Point:
        was_near_end = False
        if other.loss < best.loss:
            best, other = other, best
        for _ in range(budget):
            start, stop = sorted((best.step, other.step))
            if (stop - start) * self.reach < _SHORTEST_MOVE:
                break
            step, margin = _lowest(best, other, start, stop), _MARGIN * (stop - start)
            # Near an end the stretch hardly shrinks, so that is allowed only once in a row.
            is_near_end = min(step - start, stop - step) < margin
            if is_near_end and (was_near_end or step in (start, stop)):
                step, is_near_end = min(max(step, start + margin), stop - margin), False
            was_near_end = is_near_end
            point = self.probe(step)
            if self._is_too_high(point) or point.loss >= best.loss:
                best, other = (point, best) if point.loss < best.loss else (best, point)
            elif self._is_flat(point):
                return point
            else:
                is_past = point.slope * (other.step - best.step) >= 0
                best, other = point, best if is_past else other
        return best

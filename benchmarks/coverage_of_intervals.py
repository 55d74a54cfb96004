"""How often 95% intervals hold the truth: python benchmarks/coverage_of_intervals.py

Groups have 1 to about 40 images, and each its own accuracy. `alike` is the correlation of two
images in one group.
"""

from itertools import product

import numpy as np

from tailmean._scoring.intervals import paired_gain, share_interval

_WORSE = 0.95
"""The other method's accuracy in each group, as a share of the first's."""


def covered(
    kind: str, groups: int, accuracy: float, alike: float, trials: int, *, grouped: bool = True
) -> float:
    rng, hits, worth = np.random.default_rng(0), 0, 1 / alike - 1
    for _ in range(trials):
        numbers = np.repeat(np.arange(groups), rng.geometric(1 / 8, groups))
        chances = rng.beta(accuracy * worth, (1 - accuracy) * worth, groups)[numbers]
        right = rng.random(len(numbers)) < chances
        units = numbers if grouped else np.arange(len(numbers))
        if kind == "accuracy":
            truth, (low, high) = accuracy, share_interval(right, units)
        else:
            theirs = rng.random(len(numbers)) < _WORSE * chances
            truth = accuracy * (1 - _WORSE)
            _, low, high = paired_gain([right - 1.0 * theirs], [units])
        hits += low <= truth <= high
    return hits / trials


def main() -> None:
    print("| Groups | Accuracy | Alike | Of an accuracy | Of a difference | Ignoring groups |")
    print("|--:" * 6 + "|")
    for case in product((15, 50, 200), (0.7, 0.9), (0.05, 0.4)):
        shares = [covered(kind, *case, 2000) for kind in ("accuracy", "difference")]
        shares.append(covered("accuracy", *case, 2000, grouped=False))
        print(f"| {' | '.join([*map(str, case), *(f'{100 * s:.1f}' for s in shares)])} |")


if __name__ == "__main__":
    main()

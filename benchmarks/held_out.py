"""Compare settings on held-out source domains: python benchmarks/held_out.py PACS OUT views=1 ...

Each pair of domains is held out together. For the fold that leaves one of them unseen, the other
is a held-out source, so no fold's score uses its unseen domain. It prints those scores for one
averaged member, and resumes. Give each variant an OUT of its own.
"""

import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from statistics import mean

from subset import write_subset

import tailmean

PER_DOMAIN = 500


def main(data: Path, out: Path, settings: dict[str, str]) -> None:
    table, scores = write_subset(data, out, PER_DOMAIN), defaultdict(list)
    settings = {"preset": "fast", "held_out": "0", "members": "1", "curve_images": "10"} | settings
    for pair in combinations(sorted(path.name for path in data.iterdir()), 2):
        for row in tailmean.train(table, out / "+".join(pair), holdout=pair, **settings).results:
            if row["method"] == "sma":
                (unseen,) = set(pair) - {row["target"]}
                scores[unseen].append(100 * row["accuracy"])
    for unseen, values in sorted(scores.items()):
        print(f"Fold without {unseen}: {mean(values):.1f}")
    print(f"All folds: {mean(map(mean, scores.values())):.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), dict(word.split("=", 1) for word in sys.argv[3:]))

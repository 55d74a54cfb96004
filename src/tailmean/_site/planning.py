"""Whether an audit has enough positive cases for a promise, and whether its site can give them.

It looks at the labels alone, and never at the model. So an audit may stop as soon as it has
enough: its positives are still a random sample of the site's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailmean._core.arguments import Per
from tailmean._core.manifest import Rows
from tailmean._core.text import count
from tailmean._scoring import guarantees
from tailmean._site import promises
from tailmean._site.audit import Sample
from tailmean._site.cases import Cases
from tailmean._task.positive import Positive

_FEWEST_FOR_A_RATE = 10


@dataclass(frozen=True, kw_only=True)
class Plan:
    needed: int
    """Independent cases of the class."""
    found: int
    """Cases of the class in the audit, which count for less where they share a group."""
    drawn: int
    """Cases of any class that the audit has finished."""
    enough: bool
    possible: bool
    """False once the site cannot give enough, even if all that is left has the class."""
    message: str


def plan_for_all(
    sample: Sample,
    positives: Sequence[Positive],
    sensitivity: float,
    per: Per,
    site: Rows,
    waiting: Rows,
) -> Plan:
    """The `plan` of the one that is furthest from having enough."""
    plans = [plan(Cases.of(sample, p, per), p, sensitivity, site, waiting) for p in positives]
    last = min(plans, key=lambda each: (each.possible, each.enough, each.found))
    if len(positives) == 1:
        return last
    found = (f"{each.found:,} with {p.words}" for p, each in zip(positives, plans, strict=True))
    message = f"The audit needs enough of each label, and has {', '.join(found)}. {last.message}"
    return replace(last, message=message)


def plan(cases: Cases, positive: Positive, sensitivity: float, site: Rows, waiting: Rows) -> Plan:
    """`cases` are answered.

    `site` has the group of each image that the audit has or could grow to, and `waiting` of each
    of those that is in no case yet.
    """
    needed = guarantees.needed_for_sensitivity(sensitivity)
    worth = guarantees.worth_of_positives(cases.groups, cases.positive)
    enough = guarantees.is_enough_for(sensitivity, worth)
    most = len(np.union1d(cases.groups[cases.positive], waiting))
    possible = enough or bool(len(waiting) and most >= needed)

    groups = len(np.unique(site))
    unit = "group" if cases.per == "group" or groups < len(site) else "image"
    needs = promises.needs(positive, sensitivity, unit)
    if enough:
        message = f"{needs}. The audit has enough."
    elif len(cases) and possible:
        has_rate = len(cases) >= _FEWEST_FOR_A_RATE
        message = promises.shortfall(cases, positive, sensitivity, site, unit, advise=has_rate)
        message = f"The audit has {count(len(cases), cases.per)} so far. {message}"
    elif len(cases):
        message = promises.shortfall(cases, positive, sensitivity, None, unit, advise=False)
        message = f"The site cannot give enough, even if all of it is labelled. {message}"
    elif possible:
        share = math.ceil(100 * needed / groups)
        message = f"{needs}. The site has {groups:,}, so at least {share}% of them must have it."
    else:
        message = f"{needs}, and the site has only {count(groups, unit)} to draw from."
    return Plan(
        needed=needed,
        found=int(cases.positive.sum()),
        drawn=len(cases),
        enough=enough,
        possible=possible,
        message=message,
    )

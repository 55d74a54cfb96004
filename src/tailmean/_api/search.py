"""The verb for DomainBed's random search."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._api.run_plan import Request
from tailmean._api.runs import AllDiverged, carry_out
from tailmean._api.train import given_settings
from tailmean._core.arguments import PathLike, as_count, as_names
from tailmean._core.errors import InputError, unknown
from tailmean._core.progress import say, warn
from tailmean._core.ranges import drawn, parse_ranges
from tailmean._core.settings import TABLES, Settings, resolve
from tailmean._dataset.folds import PAIRS
from tailmean._dataset.listing.frames import Table, as_data, location
from tailmean._domainbed import write as domainbed
from tailmean._domainbed.read import read_sweep
from tailmean._domainbed.select import RULES
from tailmean._report import formats
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder
from tailmean._store.search import SearchFolder
from tailmean._task.table import task_of
from tailmean._training.objectives import OBJECTIVES
from tailmean._training.own import find_objectives

_MOST = 1000
_FIXED: Settings = {
    "members": 1,
    "trials": 1,
    "search": "none",
    "families": (),
    "held_out": 0,
    "retrain": False,
    "curve_images": 10**8,
}
"""Each draw is one network, which is scored on all unseen images at every checkpoint."""


def search(
    data: PathLike | Table,
    out: PathLike | None = None,
    *,
    ranges: Mapping[str, Any],
    draws: int = 20,
    trials: int = 3,
    selection: str | Sequence[str] = (),
    device: str | None = None,
    ray: str | None = None,
    config: PathLike | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    labels: Sequence[str] | str | None = None,
    separator: str | None = None,
    blank: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Draw settings at random, and select among them as DomainBed does. The same call resumes.

    Parameters
    ----------
    data : path, DataFrame or Dataset
        Labelled images of two domains or more. Each is left out in turn.
    out : path, optional
        The search's folder. By default it is under `runs/`.
    ranges : dict
        For any setting: `"log:LOW:HIGH"`, `"uniform:LOW:HIGH"` or a list of choices. An argument
        of your own objective is `"arguments.NAME"`.
    draws : int, default 20
        How many in each trial. The first keeps the settings as they are.
    trials : int, default 3
        Each has its own split, seed and draws.
    selection : str or list of str, optional
        Any of "training-domain", "leave-one-out" and "oracle". By default all three. The second
        needs three domains, and also trains without each pair of them.
    labels, separator, blank
        As for `train`.
    device, ray, config, skip_unreadable, columns, root, layout, group_pattern, **settings
        As for `train`. The preset is `fast` unless you name another, and only its main family
        is trained.

    Returns
    -------
    dict
        `out`; `complete`; the `draws` with their settings; the `results`, each with its `selection`
        and whether it `saw_target`; and the tables as `text`.

    Examples
    --------
    >>> ranges = {"lr": "log:1e-5:1e-3", "sam_rho": [0.01, 0.05, 0.1]}
    >>> print(tailmean.search("pacs/", ranges=ranges, objectives=["erm", "sam"])["text"])
    """
    if not (as_count(draws, "--draws", _MOST) and as_count(trials, "--trials", _MOST)):
        raise InputError("A search needs one draw and one trial, or more.")
    parsed = parse_ranges(ranges)
    rules = as_names(selection, "A selection")
    for rule in rules:
        if rule not in RULES:
            raise unknown("selection", rule, RULES)
    common = _common_settings(given_settings(config, settings), [each.key for each in parsed])
    first_seed = common.get("seed", 0) * _MOST  # No two seeds share a trial.
    plan = {(t, d): drawn(parsed, first_seed + t, d) for t in range(trials) for d in range(draws)}
    for own in plan.values():
        resolve(_joined(common, own))

    reading = how_to_read(
        columns, root, layout, skip_unreadable, group_pattern, labels, separator, blank
    )
    data = as_data(data, "data", reading)
    name = location(data).absolute().stem
    folder = SearchFolder(outputs.folder(Path("runs", f"{name}-search") if out is None else out))
    if folder.path.resolve().is_relative_to(location(data).resolve()):
        raise InputError(f"--out {folder.path} lies inside the data. Give a folder beside it.")
    finished: list[tuple[RunFolder, int]] = []
    with folder.writing():
        for number, ((trial, draw), own) in enumerate(plan.items(), 1):
            say(f"Draw {number} of {len(plan)}: {own or 'the settings as they are'}")
            request = Request(
                protocol="leave-one-out",
                data=data,
                out=folder.run(trial, draw),
                reading=reading,
                settings=_joined(common, own) | {"seed": first_seed + trial},
                holdout=(),
                device=device,
                ray=ray,
                images=False,
                for_a_person=False,
            )
            finished.append((_trained(request), draw))
            rules = rules or _possible_rules(finished[0][0], common.get("objectives", ("erm",)))
            if "leave-one-out" in rules:
                pairs = replace(request, protocol=PAIRS, out=folder.run(trial, draw, pairs=True))
                finished.append((_trained(pairs), draw))
        domainbed.clear(folder.records)
        for run, draw in finished:
            domainbed.write_trajectories(run, fold_results(run), folder.records, draw)

    sweeps = {rule: read_sweep(folder.records, rule) for rule in rules}
    results = [row | {"selection": rule} for rule, sweep in sweeps.items() for row in sweep.results]
    headline = task_of(finished[0][0].manifest).headline
    return {
        "out": str(folder.path),
        "complete": all(sweep.complete for sweep in sweeps.values()),
        "draws": [{"trial": t, "draw": d, "settings": own} for (t, d), own in plan.items()],
        "results": [{headline if k == "accuracy" else k: v for k, v in r.items()} for r in results],
        "text": "\n".join(formats.RENDERERS["md"](sweep.tables) for sweep in sweeps.values()),
    }


def _common_settings(given: Settings, ranged: list[str]) -> Settings:
    if given.get("time") or "time" in ranged:
        raise InputError(
            "A search compares its draws at equal settings, which 'time' would plan for each "
            "anew. Leave it out, and lower --draws or --steps."
        )
    for key in (*_FIXED, "seed", "objectives"):
        if key in ranged or (key in _FIXED and given.get(key, _FIXED[key]) != _FIXED[key]):
            raise InputError(
                f"A search trains one network for each draw and objective, and sets '{key}' "
                "itself. Leave it out."
            )
    return {"preset": "fast", "methods": ()} | given | _FIXED


def _joined(common: Settings, own: Settings) -> Settings:
    return common | own | {key: common[key] | own.get(key, {}) for key in TABLES}


def _trained(request: Request) -> RunFolder:
    try:
        carry_out(request)
    except AllDiverged:  # A wide range has such draws, and selection does without them.
        warn("This draw has diverged in some fold, and is left out there.")
    return RunFolder.open(request.out)


def _possible_rules(run: RunFolder, objectives: tuple[Any, ...]) -> list[str]:
    """Training without a pair of domains must leave as many as the objectives need."""
    names, own = find_objectives(objectives)
    kinds = [own[name].kind if name in own else OBJECTIVES[name] for name in names]
    needed = 4 if any(kind.compares_domains for kind in kinds) else 3
    if len(run.manifest.domain_names) >= needed:
        return list(RULES)
    say(f"Note: The selection leave-one-out is left out, since it needs {needed} domains here.")
    return [rule for rule in RULES if rule != "leave-one-out"]

"""Find DomainBed's run folders and parse their `results.jsonl`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RECORDS = "results.jsonl"
OURS = "tailmean-"
"""How the folders that tailmean exports are named."""
DOMAINS = "domain_names"
"""A key of their records. DomainBed's own know a domain by its index alone."""
EVERY_CHECKPOINT = "every_checkpoint"
"""A key of those that hold more than the step which validation chose."""
# A run that died before its first checkpoint has only its logs.
_SIGNS_OF_A_RUN = (RECORDS, "done", "out.txt", "err.txt")
_ACCURACY = re.compile(r"env([0-9]{1,4})_(in|out)_acc")


class UnusableRun(Exception):
    """The run is unfinished or damaged. The message says how."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """One checkpoint of one run. Domains go by their index."""

    dataset: str
    algorithm: str
    targets: frozenset[int]
    trial: int
    draw: int
    """The seed of the hyperparameters."""
    step: int
    major: dict[int, float]
    """Accuracy on each domain's larger part ("in"): a source trains on it, a target is scored."""
    validation: dict[int, float]
    """Accuracy on the rest of each domain ("out")."""
    domain_names: tuple[str, ...] = ()
    is_chosen: bool = False
    """Whether training-domain validation has picked this checkpoint out of its run already."""

    @property
    def domains(self) -> int:
        return 1 + max(0, *self.targets, *self.major, *self.validation)


def run_folders(folder: Path) -> list[Path]:
    """The runs in `folder` or in its `runs/`, or `folder` itself if it is one run."""
    for parent in (folder, folder / "runs"):
        if any(parent.glob(f"*/{RECORDS}")):
            return sorted({path.parent for s in _SIGNS_OF_A_RUN for path in parent.glob(f"*/{s}")})
    return [folder] if (folder / RECORDS).is_file() else []


def read_run(run: Path) -> list[Record]:
    """All of a run's records or none: selecting among the survivors would bias the result."""
    try:
        if not (run / "done").exists():
            raise UnusableRun("it has no 'done' file")
        text = (run / RECORDS).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UnusableRun(f"{RECORDS} cannot be read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise UnusableRun(f"{RECORDS} is not UTF-8 text") from error
    records = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        where = f"line {number} of {RECORDS}"
        try:
            records.append(_record(json.loads(line), run.absolute().name.startswith(OURS)))
        except json.JSONDecodeError as error:
            raise UnusableRun(f"{where} is cut short or is not JSON") from error
        except ValueError as error:
            raise UnusableRun(f"{where}: {error}") from error
    if not records:
        raise UnusableRun(f"{RECORDS} is empty")
    return records


def _record(fields: Any, is_ours: bool) -> Record:
    args = _field(fields, "args", dict)
    targets = _field(args, "test_envs", list)
    if not all(type(target) is int and 0 <= target < 10_000 for target in targets):
        raise ValueError(f"'test_envs' is {targets!r}, not a list of domain indices")
    parts: dict[str, dict[int, float]] = {"in": {}, "out": {}}
    for key, value in fields.items():
        if (match := _ACCURACY.fullmatch(key)) and value is not None:
            if type(value) not in (int, float) or not 0 <= value <= 1:
                raise ValueError(f"'{key}' is {value!r}, not a number from 0 to 1")
            parts[match[2]][int(match[1])] = float(value)
    if not parts["in"] or not parts["out"]:
        raise ValueError("it lacks accuracies such as 'env0_in_acc' and 'env0_out_acc'")
    return Record(
        dataset=_field(args, "dataset", str),
        algorithm=_field(args, "algorithm", str),
        targets=frozenset(targets),
        trial=_field(args, "trial_seed", int),
        draw=_field(args, "hparams_seed", int),
        step=_field(fields, "step", int),
        major=parts["in"],
        validation=parts["out"],
        domain_names=tuple(map(str, _field(fields, DOMAINS, list))) if DOMAINS in fields else (),
        is_chosen=is_ours and not fields.get(EVERY_CHECKPOINT),
    )


def _field(fields: Any, key: str, kind: type) -> Any:
    if not isinstance(fields, dict) or key not in fields:
        raise ValueError(f"'{key}' is missing")
    value = fields[key]
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)  # A round trip through a data frame turns 300 into 300.0.
    if type(value) is not kind:
        raise ValueError(f"'{key}' is {value!r}, not of type {kind.__name__}")
    return value

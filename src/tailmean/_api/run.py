"""A finished run as users see it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tailmean._core.arguments import as_text
from tailmean._report.html import render_tables
from tailmean._report.opening import main_table
from tailmean._results.columns import logit_columns, trained_classes
from tailmean._store.run import RunFolder


@dataclass(frozen=True)
class Run:
    """What `train`, `benchmark` and `demo` return. It serves wherever a path does.

    A notebook shows it as its table of scores.

    Attributes
    ----------
    path : Path
        The run folder.
    summary : dict
        What `--json` prints, and `results.json` holds.

    Examples
    --------
    >>> run = tailmean.train("sites/", "runs/a", holdout="north")
    >>> pandas.DataFrame(run.results)
    >>> model = tailmean.load(run)
    """

    path: Path
    summary: dict[str, Any] = field(repr=False)

    @property
    def complete(self) -> bool:
        """Whether every job has finished."""
        return self.summary["complete"]

    @property
    def results(self) -> list[dict[str, Any]]:
        """One row per method and unseen domain. Single families' rows are in `summary`."""
        return [row for row in self.summary["results"] if not row["family"]]

    @property
    def classes(self) -> list[str]:
        """The names, in the order of the columns of `logits`."""
        return trained_classes(RunFolder.open(self.path))

    def logits(
        self, method: str = "eoa", *, part: str | None = None, objective: str | None = None
    ) -> dict[str, Any]:
        """Give the logits that the run saved for each image. No network runs.

        Parameters
        ----------
        method : str, default "eoa"
            Any of the run's methods. One such as `online` has a row for each image and member.
        part : {"unseen", "validation", "training"}, optional
            By default the images that `results` scores, or without those the validation images.
            Of the training images there is only a sample.
        objective : str, optional
            By default the run's first.

        Returns
        -------
        dict of ndarray
            The columns `path`, `domain`, `label`, `fold` and `member`, and `logits` of shape
            (rows, classes), before any temperature. A class that a fold's sources lack has -inf.
            With several labels, `label` has that shape too, and holds 1, 0 and -1 for unknown.

        Examples
        --------
        >>> columns = run.logits()
        >>> predicted = numpy.array(run.classes)[columns["logits"].argmax(1)]
        >>> (predicted == columns["label"]).mean()
        """
        run = RunFolder.open(self.path)
        return logit_columns(run, as_text(method, "A method"), part, objective)

    def _repr_html_(self) -> str | None:
        # A dry run has no results yet.
        return render_tables([main_table(self.summary)]) if "protocol" in self.summary else None

    def __fspath__(self) -> str:
        return str(self.path)

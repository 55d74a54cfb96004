"""The groups that the data names: those that the user declares, and those that are evident."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tailmean._core.manifest import Manifest, Problem, Rows
from tailmean._core.text import count, some
from tailmean._dataset.groups import breadth, clues
from tailmean._dataset.groups.links import merge_groups
from tailmean._dataset.groups.scope import scope_names
from tailmean._dataset.listing.entries import Entry, Reading
from tailmean._dataset.names import name_key, tidy

_TURN_OFF = "'--column group=' turns that off."


class NamedGroups:
    """The union of every source of names.

    `numbers` [row] is equal for rows that a chain of names connects. `names` [row] is what the
    first source that knows the row calls its group, or "". `problems` say what was taken.
    """

    def __init__(
        self, manifest: Manifest, entries: Sequence[Entry], patients: Sequence[str], how: Reading
    ) -> None:
        self.numbers: Rows = np.arange(len(manifest))
        self.names = [""] * len(manifest)
        self.problems: list[Problem] = []
        self._manifest = manifest
        self._domains = [entry.domain for entry in entries]
        self._labels = manifest.labels.tolist()

        self._add_declared([entry.group for entry in entries])
        if how.group_pattern is not None:
            self._add_pattern(how.group_pattern)
        if not how.switches_off("group"):
            self._add_patients(patients)
            self._add_versions(entries)
            self._add_folders(self._likely_folders(entries))

    def _add_declared(self, names: list[str]) -> list[str]:
        if not any(names):
            return names
        names = self._without(names, breadth.whole_domains(self._manifest, names))
        return self._add(names, guessed=False)

    def _add_pattern(self, pattern: str) -> None:
        paths = self._manifest.paths
        names = clues.names_by_pattern(pattern, paths)
        if missed := [path for path, name in zip(paths, names, strict=True) if not name]:
            message = (
                f"--group-pattern finds no group in the names of {count(len(missed), 'file')}: "
                f"{some(missed, 3)}. If they have one, widen the pattern."
            )
            self.problems.append(Problem("unmatched_pattern", missed[0], message))
        if found := _distinct(self._add_declared(names)):
            message = f"--group-pattern finds {count(len(found), 'group')}: {some(found, 3)}."
            self.problems.append(Problem("groups", ".", message, "note"))

    def _add_patients(self, patients: Sequence[str]) -> None:
        meant = {text: clues.patient_id(text) for text in set(patients)}
        names = [meant[text] for text in patients]
        parts = []
        if any(names):
            names = self._without(names, self._swallowed(names, guessed=False))
        if found := _distinct(self._add(names, guessed=False)):
            parts.append(f"Each of {count(len(found), 'PatientID')} in the DICOM files is a group.")
            parts.append(_TURN_OFF)
        if nobody := sorted(text for text in meant if text and not meant[text]):
            parts.append(f"The PatientID {some(nobody, 3)} names nobody, and is no group.")
        if parts:
            self.problems.append(Problem("patients", ".", " ".join(parts), "note"))

    def _add_versions(self, entries: Sequence[Entry]) -> None:
        names = []
        for entry in entries:
            original = clues.roboflow_original(entry.path)
            # Versions share their class, while each class may have had a `1.jpg` of its own.
            names.append(f"{entry.label}/{original}" if original else "")
        if not any(names):
            return
        names = self._without(names, self._swallowed(names, guessed=True))
        if several := _repeated(self._add(names, guessed=True)):
            message = (
                "Files whose names agree before '.rf.' are Roboflow's versions of one picture, and "
                f"make {count(len(several), 'group')}: {some(several, 3)}. {_TURN_OFF}"
            )
            self.problems.append(Problem("groups", ".", message, "note"))

    def _likely_folders(self, entries: Sequence[Entry]) -> list[tuple[str, ...]]:
        """Where neither a class's folder nor a name points to a group, only a small size does."""
        doubtful = [entry.group_folders if _has_no_clue(entry) else () for entry in entries]
        folders = breadth.small_folders(self._manifest, doubtful)
        for row, entry in enumerate(entries):
            if entry.group:
                folders[row] = ()
            elif not doubtful[row]:
                folders[row] = entry.group_folders
        return folders

    def _add_folders(self, folders: list[tuple[str, ...]]) -> None:
        """Each row's outermost folder that is narrow enough to be a patient or an object."""
        given_up = [""] * len(folders)
        while any(folders):
            names = [own[0] if own else "" for own in folders]
            too_broad = breadth.categories(self._manifest, names)
            swallows = not too_broad.any()
            if swallows:
                too_broad = self._swallowed(names, guessed=True)
            if not too_broad.any():
                break
            for row in np.flatnonzero(too_broad).tolist():
                folders[row] = folders[row][1:]
                if swallows and not folders[row]:
                    given_up[row] = names[row]
        self._report_too_broad(given_up)
        names = [own[0] if own else "" for own in folders]
        if several := _repeated(self._add(names, guessed=True)):
            message = (
                f"Each of {count(len(several), 'folder')} is taken for one patient or object, and "
                f"is a group: {some(several, 3)}. {_TURN_OFF}"
            )
            self.problems.append(Problem("groups", ".", message, "note"))

    def _add(self, names: list[str], *, guessed: bool) -> list[str]:
        """Join the rows of each name. Returns the names, made distinct between domains."""
        if not any(names):
            return names
        names, restarting = scope_names(names, self._domains, self._labels, guessed=guessed)
        if restarting:
            message = (
                f"Most group numbers of {some(restarting)} also occur in another domain, with "
                "other labels. Each domain is taken to count up anew, so they are different "
                "groups. If they are the same patients, that flatters the scores: give them ids "
                "that are not a count."
            )
            self.problems.append(Problem("groups_restart", restarting[0], message))
        self.numbers = self._joined(names)
        self.names = [old or tidy(new) for old, new in zip(self.names, names, strict=True)]
        return names

    def _joined(self, names: Sequence[str]) -> Rows:
        keys = {name: name_key(name) for name in set(names)}
        # `merge_groups` takes the number 0 for no key.
        return merge_groups(len(names), (self.numbers + 1).tolist(), map(keys.get, names))

    def _swallowed(self, names: Sequence[str], *, guessed: bool) -> np.ndarray:
        """The named rows of each class or domain that would be left without validation images."""
        groups = self._joined(
            scope_names(names, self._domains, self._labels, guessed=guessed).names
        )
        return breadth.swallowed(self._manifest, groups) & np.array([bool(n) for n in names])

    def _without(self, names: Sequence[str], too_broad: np.ndarray) -> list[str]:
        marked = list(zip(names, too_broad.tolist(), strict=True))
        self._report_too_broad([name if broad else "" for name, broad in marked])
        return ["" if broad else name for name, broad in marked]

    def _report_too_broad(self, names: Sequence[str]) -> None:
        rows = [row for row, name in enumerate(names) if name]
        if rows:
            message = (
                f"Not taken as a group, since a whole class or domain would have no validation "
                f"image: {some(_distinct(names), 3)} ({count(len(rows))}). If that is really one "
                "patient or object, the validation score is too high: add others."
            )
            self.problems.append(Problem("group_too_broad", self._manifest.paths[rows[0]], message))


def _has_no_clue(entry: Entry) -> bool:
    is_whole_path = "/".join(entry.group_folders) == entry.path.rpartition("/")[0]
    return is_whole_path and not any(map(clues.is_named_like_a_patient, entry.group_folders))


def _distinct(names: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]


def _repeated(names: Sequence[str]) -> list[str]:
    return [name for name, images in Counter(names).items() if name and images > 1]

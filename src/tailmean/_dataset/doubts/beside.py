"""The files beside the images: what they add, and where they go against the folders."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from tailmean._core.errors import InputError
from tailmean._core.text import count, some
from tailmean._dataset import formats
from tailmean._dataset.doubts.annotations import other_labels
from tailmean._dataset.doubts.grouping import column_key
from tailmean._dataset.doubts.keys import Key, Repeats
from tailmean._dataset.doubts.mentions import Matches, Mentions
from tailmean._dataset.doubts.question import Case, Question
from tailmean._dataset.doubts.shares import column_as_a_split
from tailmean._dataset.groups.links import join_names
from tailmean._dataset.listing.columns import could_be_labels, free_columns, likely_labels
from tailmean._dataset.listing.entries import flag, labels_flag
from tailmean._dataset.listing.labels import as_ids, from_one_hot, is_missing, one_hot_columns
from tailmean._dataset.listing.predictions_file import is_predictions
from tailmean._dataset.listing.sheets.records import CocoFile
from tailmean._dataset.listing.sheets.sheet import MAX_TABLE_BYTES, ColumnRequest, Sheet
from tailmean._dataset.listing.splits import asked_split, read_splits
from tailmean._dataset.listing.table import read_sheet
from tailmean._dataset.names import bare, name_key, words_of
from tailmean._dataset.several.tables import several_in_columns
from tailmean._dataset.usual import (
    names_a_circumstance,
    names_domains,
    names_groups,
    split_of,
    splits_in,
)


class Beside:
    """Gives the entries the groups and the split that tables beside them state.

    `keys` are those tables' other columns. If the data is `labelled`, a file that may hold other
    labels, or a split that is not read, raises a question.
    """

    def __init__(self, case: Case, *, labelled: bool) -> None:
        self.keys: list[Key] = []
        self._case = case
        self._listing = listing = case.listing
        self._doubts_labels = labelled and "label" not in listing.stated
        self._doubts_groups = labelled and "group" not in listing.stated
        self._unread_splits: list[str] = []
        self._unmet = {r: t for r, t in case.reading.columns.items() if r in ("group", "split")}
        self._columns: dict[str, tuple[list[str], list[str]]] = {}
        self._groups = [""] * len(listing.entries)
        self._classes = {bare(entry.label) for entry in listing.entries if entry.labels}
        if listing.beside:
            self._mentions = Mentions(listing.entries)
        for path in listing.beside:
            # A file that is named after an image is about that image alone.
            if not self._mentions.has_name(PurePosixPath(path).stem):
                self._weigh(path)
        for role, title in self._unmet.items():
            if title:
                raise InputError(
                    f"No table that lists the images of '{listing.root}' has the column '{title}' "
                    f"for the {role}."
                )
        listing.set_groups(join_names([entry.group for entry in listing.entries], self._groups))
        self.keys = [column_key(title, *cells) for title, cells in self._columns.items()]
        if self._doubts_labels and (evidence := other_labels(listing)):
            raise self._about_labels(evidence)
        if labelled and self._lacks_a_split():
            evidence = (
                f"'{listing.root}' may have a split in {some(self._unread_splits)}, which is not "
                "read, so test images would be trained on. To keep it, sort the images into train/ "
                "and test/, or give them a column 'split' in a table."
            )
            raise case.question(evidence, {"every image may be trained on": flag("split", "")})

    def _lacks_a_split(self) -> bool:
        has_one = self._listing.is_split or "split" in self._listing.stated
        return bool(self._unread_splits) and not has_one

    def _weigh(self, path: str) -> None:
        file = self._listing.root / path
        folder = path.rpartition("/")[0]
        cause = f"No column of '{file}' names each image beyond doubt."
        if formats.suffix_of(path) not in formats.TABLE_SUFFIXES:
            cause = f"'{file}' is not read."
        else:
            try:
                sheet = read_sheet(file, ColumnRequest(("path",), {}))
            except CocoFile as error:
                categories = set(map(bare, error.category_names))
                agrees = 2 * len(self._classes & categories) > len(self._classes)
                if self._doubts_labels and categories and not agrees:
                    raise self._about_labels(str(error)) from error
                return self._weigh_as_a_split(path, self._mentions.in_text(_text(file), folder)[0])
            except InputError as error:
                cause = str(error)
            else:
                if is_predictions(sheet):
                    return None
                column, matches = self._mentions.match(sheet, folder)
                if (
                    matches
                    and len(sheet.header) == 2
                    and self._mentions.knows(sheet.header[column])
                ):
                    titles = ["path", "label"] if column == 0 else ["label", "path"]
                    sheet = Sheet(file, titles, [(1, sheet.header), *sheet.rows], 0)
                    column, matches = self._mentions.match(sheet, folder)
                if matches:
                    return self._weigh_table(path, sheet, column, matches)
        return self._weigh_unread(path, cause)

    def _weigh_table(self, path: str, sheet: Sheet, paths: int, matches: Matches) -> None:
        listing, named = self._listing, self._case.reading.columns
        request = ColumnRequest(("path",), named)
        roles = {
            role: found[0]
            for role in ("label", "group", "split")
            if (found := request.matches(role, sheet.header))
        }
        cells = sheet.column(roles["label"]) if "label" in roles else [""]
        # Lines of `path test` have no header to say so.
        if None not in map(split_of, cells):
            roles.setdefault("split", roles.pop("label"))
        free = free_columns(sheet, {paths, *roles.values()})
        own = None if named.get("split") == "" else roles.get("split")
        splits = read_splits(sheet, own, free, named)
        free = [i for i in free if i not in splits.columns]

        groups = as_ids(sheet.column(roles["group"])) if "group" in roles else []
        for place, row in matches.items():
            entry = listing.entries[place]
            if splits.of_rows[row] > entry.split:
                listing.entries[place] = entry._replace(split=splits.of_rows[row])
            if groups:
                self._groups[place] = groups[row]
        listing.problems += splits.problems
        for role, used in (
            ("group", [roles["group"]] if groups else []),
            ("split", splits.columns),
        ):
            if used:
                self._unmet.pop(role, None)
                titles = some(sheet.header[i] for i in used)
                listing.taken += f" The {role} is in {titles} of {path}."
        # A table of patients names them in the column by which it was matched.
        for column in [*free, paths] if len(matches) > len(sheet.rows) else free:
            empty: tuple[list[str], list[str]] = ([""] * len(listing.entries), [])
            values, in_order = self._columns.setdefault(sheet.header[column], empty)
            in_order += sheet.column(column)
            for place, row in matches.items():
                values[place] = sheet.rows[row][1][column]

        if self._doubts_labels:
            self._weigh_labels(path, sheet, paths, roles.get("label"), free, matches)
        if not splits.columns and (not free or _is_named_for_a_split(path)):
            self._weigh_as_a_split(path, matches)

    def _weigh_labels(
        self,
        path: str,
        sheet: Sheet,
        paths: int,
        own: int | None,
        free: list[int],
        matches: Matches,
    ) -> None:
        """Stop if the table gives the images other classes than their folders do."""
        entries = self._listing.entries
        rows = [(entries[p].label, row) for p, row in matches.items() if entries[p].labels]
        folders = [label for label, _ in rows]
        columns = {
            i: sheet.column(i) for i in (likely_labels(sheet, free) if own is None else [own])
        }
        several = several_in_columns(sheet, free) if own is None else []
        if several:
            # Folders that are the sites leave the labels unexplained.
            others = [i for i in columns if i not in several and not names_domains(sheet.header[i])]
            columns = {i: columns[i] for i in others}
        elif own is None and (one_hot := one_hot_columns(sheet, free)):
            columns = {i: cells for i, cells in columns.items() if i not in one_hot}
            columns[-1] = ["|".join(found or ()) for found in from_one_hot(sheet, one_hot)]
        candidates = []
        for column, cells in columns.items():
            values = [name_key(cells[row]) for _, row in rows]
            pairs = {pair for pair in zip(folders, values, strict=True) if not is_missing(pair[1])}
            if not pairs:
                continue
            if len(pairs) == len(dict(pairs)) == len({value for _, value in pairs}):
                return  # It says what the folders say.
            key = column_key(sheet.header[column], values)
            if column == own or (
                could_be_labels(values)
                and not Repeats(key.values, folders, key.source).are_ids(key)
            ):
                candidates.append(column)
        if several:
            candidates.insert(0, -1)
        titles = {i: sheet.header[i] if i >= 0 else "" for i in candidates}
        candidates = [i for i in candidates if i == own or not self._is_no_label(titles[i])]
        if not candidates or (own is None and 2 * len(rows) <= len(entries)):
            return
        title = titles[candidates[0]]
        what = f"its column '{title}' does" if title else "its one-hot columns do"
        flags = [] if own is not None else [flag("label", title)]
        if several:
            what = "its columns of zeros and ones do"
            flags = [labels_flag(sheet.header[i] for i in several)]
        evidence = (
            f"'{self._listing.root}' has two readings: '{path}' lists {count(len(rows))}, and "
            f"{what} not follow the folders {some(sorted(set(folders)), 4)}."
        )
        if ColumnRequest(("path",), {}).matches("path", sheet.header) != [paths]:
            flags.insert(0, flag("path", sheet.header[paths]))
        if len(matches) > len(sheet.rows):
            raise self._about_labels(f"{evidence} No column of it names an image file.")
        raise self._about_labels(evidence, (self._listing.root / path, " ".join(flags)))

    def _is_no_label(self, title: str) -> bool:
        values = self._columns[title][0] if title in self._columns else []
        is_split = values and column_as_a_split(title, values, self._listing)
        return bool(is_split) or names_a_circumstance(title)

    def _weigh_unread(self, path: str, cause: str) -> None:
        """A file that gives no row to each image may still list them, or count them."""
        images = len(self._listing.entries)
        if formats.suffix_of(path) in formats.OPAQUE_SUFFIXES:
            self._unread_splits.append(path)
            if self._doubts_labels and not _is_named_for_a_split(path):
                raise self._about_labels(f"{cause} It may hold the labels, or a split.")
            return
        text = _text(self._listing.root / path)
        named, words = self._mentions.in_text(text, path.rpartition("/")[0])
        lines = sum(1 for line in text.splitlines() if line.strip())
        counts_them = lines - images in (0, 1) and lines > 2 * len(self._classes)
        if 2 * len(named) <= images and not counts_them:
            if "".join(words).isdigit() and _is_named_for_a_split(path):
                self._unread_splits.append(path)
            return self._weigh_as_a_split(path, named)
        # Labels are words that many images share, and not all. Checksums and keys are neither.
        kinds = {word: n for word, n in words.items() if 1 < n < 0.95 * max(len(named), lines - 1)}
        speaks_of_splits = any(map(asked_split, words))
        is_split = _is_named_for_a_split(path) or speaks_of_splits
        agrees = len(self._classes) > 1 and self._classes <= set(map(bare, words))
        # A list of all the images under two or three headings divides them.
        headings = [word for word, n in words.items() if n == 1 and word[0].isalpha()]
        is_divided = 1 < len(headings) == len(words.keys() - {"-"}) <= 3 and not agrees
        if is_divided or (is_split and (len(named) < images or kinds or speaks_of_splits)):
            self._unread_splits.append(path)
        elif 2 * sum(kinds.values()) >= images:
            evidence = f"{cause} It has an entry for each image, and may hold labels or patients."
            if self._doubts_labels and not (agrees and not named):
                raise self._about_labels(evidence)
            if self._doubts_groups and any(map(names_groups, words)):
                raise self._case.question(evidence, {"it holds no patients": flag("group", "")})
            self._listing.report("unexplained", path, evidence)
        else:
            self._weigh_as_a_split(path, named)

    def _weigh_as_a_split(self, path: str, named: Collection[int]) -> None:
        """A list of some images of a class, and not of its others, sets them apart."""
        entries = self._listing.entries
        if not 0 < len(named) < len(entries):
            return
        if _is_named_for_a_split(path):
            self._unread_splits.append(path)
        elif len(named) >= max(3, len(entries) / 20):
            listed = Counter((entries[place].domain, entries[place].label) for place in named)
            sizes = Counter((entry.domain, entry.label) for entry in entries)
            if len(named) < 0.95 * sum(sizes[cell] for cell in listed):
                self._unread_splits.append(path)

    def _about_labels(self, evidence: str, table: tuple[Path, str] | None = None) -> Question:
        classes = sorted({entry.label for entry in self._listing.entries if entry.labels})
        readings: dict[str, str | tuple[Path, str]] = {}
        if table:
            readings["the table holds the labels"] = table
        if len(classes) == 1:
            evidence += f" If the images are all '{classes[0]}', add {self._case.layout()}."
        else:
            condition, how = f"the folders {some(classes, 4)} are the classes", self._case.layout()
            if self._lacks_a_split():
                condition += f", and {some(self._unread_splits, 3)} is no split to keep"
                how += f" {flag('split', '')}"
            readings[condition] = how
        return self._case.question(evidence, readings)


def _is_named_for_a_split(path: str) -> bool:
    words: Sequence[str] = words_of(PurePosixPath(path).with_suffix("").as_posix())
    return any(splits_in(word) or word in ("split", "splits", "partition") for word in words)


def _text(file: Path) -> str:
    """As much of any file as can be searched for names."""
    try:
        with file.open(encoding="utf-8", errors="backslashreplace") as stream:
            return stream.read(MAX_TABLE_BYTES).replace("\0", "")
    except OSError:
        return ""

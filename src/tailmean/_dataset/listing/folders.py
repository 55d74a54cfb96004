"""A folder of data: which of its levels are domains, which are classes and which are splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import TEST, TRAIN
from tailmean._core.text import count, some
from tailmean._dataset import formats
from tailmean._dataset.listing.annotation_files import refuse_other_labels
from tailmean._dataset.listing.array_labels import is_foreign, list_arrays
from tailmean._dataset.listing.entries import Entry, Listing, Reading
from tailmean._dataset.listing.folder_tables import folders_or_tables, from_tables, listing_images
from tailmean._dataset.listing.levels import FolderPath, Levels
from tailmean._dataset.listing.side_tables import weigh_side_tables
from tailmean._dataset.listing.walk import Found, walk
from tailmean._dataset.names import bare, name_key, split_of, words_of

_LAYOUTS = (
    "Arrange the images as <domain>/<class>/<image> or <class>/<image>, say what the levels are "
    "with --layout, or list them in a table with the columns path,label,domain."
)
_LEVELS = ("domain", "class", "group", "split", "*")
_NUMBERED_PATIENT = re.compile(r"(patient|pat|pt)(id)?\d+")


def list_folder(root: Path, reading: Reading) -> Listing:
    """The labelled images below `root`. Raises InputError where its layout is ambiguous."""
    found: defaultdict[str, list[Found]] = defaultdict(list)
    for item in walk(root):
        found[item.kind].append(item)
    # Kaggle's sample_submission.csv has made-up labels.
    found["table"] = [t for t in found["table"] if "submission" not in words_of(Path(t.path).stem)]
    every_table = [item.path for item in found["table"]]
    listing = Listing(root)
    folders = [tuple(item.path.split("/")) for item in found["folder"]]
    levels = Levels(listing, (item.path for item in found["image"]), folders)

    arrays = [a.path for a in found["arrays"] if "/" not in a.path]
    if any(levels.images) or len(arrays) > 1:
        arrays = [name for name in arrays if not is_foreign(root / name)]
    if arrays and any(levels.images):
        raise InputError(
            f"'{root}' holds both array files ({some(arrays)}) and folders of images. "
            "Keep one kind in it, or name a single .npz file."
        )
    if arrays:
        listing = list_arrays(root, arrays)
    elif reading.layout:
        _list_as_told(listing, levels, reading.layout)
        weigh_side_tables(listing, every_table, reading)
    else:
        levels.simplify()
        tables = [path for path in every_table if formats.suffix_of(path) != "txt"]
        classless = len(set(levels.places.values()) - {()}) < 2
        # An empty `--column group=` or `split=` is about folders too, so it asks for no table.
        asks_for_table = any(
            name or role not in ("group", "split") for role, name in reading.columns.items()
        )
        if not asks_for_table:
            tables = listing_images(root, tables)
        if tables and found["image"] and (classless or asks_for_table):
            return from_tables(root, tables, reading)
        if not any(levels.places.values()):
            raise _nothing_labelled(root, found, levels)
        _list_images(listing, levels)
        listing = folders_or_tables(listing, tables, reading, others=every_table)
        if not any(entry.line for entry in listing.entries):
            annotations = [*every_table, *(item.path for item in found["xml"])]
            refuse_other_labels(listing, annotations)

    listing.unsupported += [(item.path, item.detail) for item in found["unsupported"]]
    for item in found["unreadable"]:
        message = f"Cannot read '{item.path}': {item.detail}"
        listing.report("unreadable", item.path, message, "error")
    for item in found["loop"]:
        message = f"'{item.path}' is a link that leads round in a loop; it was not followed."
        listing.report("link_loop", item.path, message, "note")
    return listing


def _list_as_told(listing: Listing, levels: Levels, layout: str) -> None:
    names = [name.strip("<> ").lower() for name in layout.strip("/").split("/")]
    for name in names:
        if name not in _LEVELS:
            raise unknown("level in --layout:", name, _LEVELS)
    if "class" not in names or any(names.count(name) > 1 for name in _LEVELS[:-1]):
        raise InputError(f"--layout {layout} must name class, and no level twice but '*'.")
    levels.drop_mask_folders(len(names))
    for real, paths in levels.images.items():
        level = dict(zip(names, real, strict=False))
        if len(real) < len(names):
            _report_unlabelled(listing, paths)
            continue
        if (split := split_of(level.get("split", "train"))) is None:
            raise InputError(
                f"'{level['split']}' is not train, validation or test. Check --layout."
            )
        domain = level.get("domain", listing.root.name or "data")
        listing.entries += [
            Entry(path, level["class"], domain, level.get("group", ""), 0, split) for path in paths
        ]
    listing.taken = f"The folders are {'/'.join(f'<{name}>' for name in names)}/, as you said."


def _report_unlabelled(listing: Listing, paths: list[str]) -> None:
    message = f"Left out {count(len(paths))} in no class folder: {some(paths)}."
    listing.report("unlabelled", paths[0], f"{message} Move each into the folder of its class.")


def _list_images(listing: Listing, levels: Levels) -> None:
    root, folders = listing.root, levels.folders
    if splits := levels.split_folders:
        message = (
            f"The layout has train/val/test folders ({some(splits)}). They are neither classes "
            "nor domains, but your split."
        )
        listing.report("split_folders", splits[0], message, "note")
    sizes: Counter[FolderPath] = Counter()
    for real, place in levels.places.items():
        if place:
            sizes[place] += len(levels.images[real])

    depth = 2 if _has_domains(root, sizes) else 1
    _refuse_split_names(root, sizes, depth)
    name = root.name or "data"
    for real, paths in levels.images.items():
        place = levels.places[real]
        split = levels.splits.get(real, TRAIN)
        if len(place) < depth:
            _report_unlabelled(listing, paths)
        else:
            domain = place[0] if depth == 2 else name
            listing.entries += [
                Entry(path, place[depth - 1], domain, split=split) for path in paths
            ]
    listing.declared = {(f[0] if depth == 2 else name, f[-1]) for f in folders if len(f) == depth}
    first = listing.entries[0]
    example = f"classes are folders: '{first.path}' is '{first.label}'"
    if depth == 2:
        listing.taken = f"Domains are the outer folders, and {example} in '{first.domain}'."
    else:
        listing.taken = f"There is one domain, and {example}."

    for folder in sorted({p[:n] for p in sizes if len(p) >= depth for n in (1, depth)}):
        split_named = split_of(folder[-1])
        is_test_domain = split_named == TEST and len(folder) < depth
        if split_named is not None and not is_test_domain:
            path = "/".join(folder)
            role = "class" if len(folder) == depth else "domain"
            listing.report(
                "split_name",
                path,
                f"'{path}' is read as a {role}, like the folders beside it. If it is part of a "
                "train/val/test layout instead, move it out of this folder.",
            )
    if depth == 2:
        listing.doubt = (
            f"Either '{first.domain}' is a domain and '{first.label}' a class: then declare "
            "aliases for the classes that are the same, or add --layout domain/class. Or these "
            "are classes with sub-folders: then add --layout class, or --layout class/group if "
            "each sub-folder is one patient or object."
        )
        named = {domain for domain, _ in listing.declared}
        for (domain,) in sorted({f for f in folders if len(f) == 1 and f[0] not in named}):
            message = f"'{domain}' has no class folders, and is left out."
            listing.report("empty_domain", domain, message)
    elif nested := sorted({"/".join(place[:2]) for place in sizes if len(place) > 1}):
        message = (
            f"Read as one domain of <class>/ folders, so sub-folders ({some(nested)}) belong to "
            "their class. If they are the classes, add --layout domain/class."
        )
        listing.report("subfolders", nested[0], message, "note")


def _has_domains(root: Path, sizes: Counter[FolderPath]) -> bool:
    """Whether the top folders are domains. If not they are classes, perhaps with sub-folders."""
    loose: Counter[str] = Counter()
    nested: Counter[str] = Counter()
    for place, size in sizes.items():
        if len(place) == 1:
            loose[place[0]] += size
        else:
            nested[place[0]] += size
    tops = sorted(loose.keys() | nested.keys())
    if len(tops) == 1 and _wraps_domains([place[1:] for place in sizes]):
        raise InputError(
            f"'{root}' holds the one folder '{tops[0]}', which itself looks like "
            f"<domain>/<class>/. Name '{root / tops[0]}' instead. If it is a single domain whose "
            "classes have sub-folders, add --layout domain/class."
        )
    if not loose:
        # Patients that are numbered anew in each class recur, as classes do in domains.
        return not all(_NUMBERED_PATIENT.fullmatch(bare(place[1])) for place in sizes)
    like_domains = {top for top in tops if nested[top] > loose[top]}
    if len(tops) == 1:
        return bool(like_domains)
    if not _repeat_names(place for place in sizes if place[0] in like_domains):
        return False
    if len(like_domains) < len(tops):
        raise InputError(
            f"The layout of '{root}' is ambiguous: {some(sorted(like_domains))} look like domains, "
            f"with class folders in them, but {some(t for t in tops if t not in like_domains)} "
            f"like classes, with images in them. {_LAYOUTS}"
        )
    return True


def _wraps_domains(places: list[FolderPath]) -> bool:
    """Whether the inside of a lone top folder, as an archive leaves one, is itself of domains."""
    if any(len(place) < 2 or split_of(place[0]) == TRAIN for place in places):
        return False
    return _repeat_names(places) or all(len(p) > 2 and split_of(p[1]) is not None for p in places)


def _repeat_names(places: Iterable[FolderPath]) -> bool:
    """Whether second-level names recur under different top folders, as classes do in domains."""
    pairs = {(place[0], name_key(place[1])) for place in places if len(place) > 1}
    return 1 < len({name for _, name in pairs}) < len(pairs)


def _refuse_split_names(root: Path, sizes: Counter[FolderPath], depth: int) -> None:
    """Stop where a split folder that `_drop_splits` left would become a domain or a class."""
    places = [place for place in sizes if len(place) >= depth]
    classes = {name_key(place[depth - 1]) for place in places}
    only_splits = None not in map(split_of, classes)
    for place in places:
        as_domain = depth == 2 and split_of(place[0]) == TRAIN
        as_class = split_of(place[depth - 1]) is not None and (
            only_splits
            or (len(place) > depth and (name_key(place[depth]) in classes or len(classes) < 3))
        )
        if as_domain or as_class:
            folder = "/".join(place[: 1 if as_domain else depth])
            raise InputError(
                f"'{folder}' in '{root}' looks like part of a train/val/test layout, but the "
                f"folders around it do not. Name the one folder to read, or rename it if it is a "
                f"{'domain' if as_domain else 'class'}. {_LAYOUTS}"
            )


def _nothing_labelled(root: Path, found: dict[str, list[Found]], levels: Levels) -> InputError:
    if splits := levels.split_folders:
        parts = [f"'{root}' has train/val/test folders ({some(splits)}) with no class folders."]
    elif found["image"]:
        parts = [f"'{root}' holds {count(len(found['image']))} but no class folders."]
    else:
        parts = [f"Found no images to read in '{root}'."]
    for kind, number in Counter(item.detail for item in found["unsupported"]).items():
        first = next(item.path for item in found["unsupported"] if item.detail == kind)
        parts.append(
            f"It holds {count(number, f'{kind} file')}, such as '{first}': convert to PNG or JPEG."
        )
    parts += [f"Cannot read '{item.path}': {item.detail}" for item in found["unreadable"][:3]]
    if others := found["table"] + found["arrays"]:
        parts.append(f"If '{root / others[0].path}' is the data, name that file instead.")
    return InputError(" ".join([*parts, _LAYOUTS]))

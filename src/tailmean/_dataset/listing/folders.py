"""A folder of data: which of its levels are domains, which are classes and which are splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import TRAIN
from tailmean._core.text import count, some
from tailmean._dataset.listing.array_labels import is_foreign, list_arrays
from tailmean._dataset.listing.entries import Entry, Listing, Reading
from tailmean._dataset.listing.folder_tables import from_tables, label_tables, metadata_among
from tailmean._dataset.listing.levels import FolderPath, Levels
from tailmean._dataset.listing.walk import Found, walk
from tailmean._dataset.names import name_key, series_of, words_of
from tailmean._dataset.usual import names_groups, split_of

_LAYOUTS = (
    "Arrange the images as <domain>/<class>/<image> or <class>/<image>, say what the levels are "
    "with --layout, or list them in a table with the columns path,label,domain."
)
_LEVELS = ("domain", "class", "group", "split", "*")


def list_folder(root: Path, reading: Reading) -> Listing:
    """The images below `root`, with their labels. Raises InputError where it has no reading."""
    found: defaultdict[str, list[Found]] = defaultdict(list)
    for item in walk(root):
        found[item.kind].append(item)
    listing = Listing(root, has_class_folders=True)
    # Kaggle's sample_submission.csv has made-up labels.
    listing.beside = [
        item.path
        for item in found["table"] + found["other"]
        if "submission" not in words_of(Path(item.path).stem)
    ]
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
    else:
        levels.simplify()
        is_classless = len(set(levels.places.values()) - {()}) < 2
        wants_table = reading.is_for_a_table or reading.asks_for_several
        needs_table = found["image"] and (is_classless or wants_table)
        if needs_table and (tables := label_tables(root, listing.beside, reading)):
            return from_tables(root, tables, reading)
        if not any(levels.places.values()):
            raise _nothing_labelled(root, found, levels)
        _list_images(listing, levels)
        if relabelled := _by_metadata(listing, reading):
            return relabelled
    if reading.is_for_a_table:
        raise InputError(f"--column and --root are for a table, and '{root}' is a folder.")

    listing.unsupported += [(item.path, item.detail) for item in found["unsupported"]]
    for item in found["unreadable"]:
        message = f"Cannot read '{item.path}': {item.detail}"
        listing.report("unreadable", item.path, message, "error")
    for item in found["loop"]:
        message = f"'{item.path}' is a link that leads round in a loop; it was not followed."
        listing.report("left_out", item.path, message, "note")
    return listing


def layout_levels(layout: str) -> list[str]:
    names = [name.strip("<> ").lower() for name in layout.strip("/").split("/")]
    for name in names:
        if name not in _LEVELS:
            raise unknown("level in --layout:", name, _LEVELS)
    if "class" not in names or any(names.count(name) > 1 for name in _LEVELS[:-1]):
        raise InputError(f"--layout {layout} must name class, and no level twice but '*'.")
    return names


def _list_as_told(listing: Listing, levels: Levels, layout: str) -> None:
    names = layout_levels(layout)
    levels.drop_mask_folders([depth for depth, name in enumerate(names) if name != "*"])
    for real, paths in levels.images.items():
        level = dict(zip(names, real, strict=False))
        if len(real) < len(names):
            listing.entries += map(Entry, paths)
            continue
        if (split := split_of(level.get("split", "train"))) is None:
            raise InputError(
                f"'{level['split']}' is not train, validation or test. Check --layout."
            )
        domain = level.get("domain", listing.root.name or "data")
        group = level.get("group", "")
        listing.entries += [Entry(path, (level["class"],), domain, group, split) for path in paths]
    listing.stated |= {"label", "domain"} | {"split"}.intersection(names)
    listing.taken = f"The folders are {'/'.join(f'<{name}>' for name in names)}/, as you said."


def _list_images(listing: Listing, levels: Levels) -> None:
    root = listing.root
    sizes: Counter[FolderPath] = Counter()
    for real, place in levels.places.items():
        if place:
            sizes[place] += len(levels.images[real])

    depth = 2 if _has_domains(root, sizes) else 1
    _refuse_split_names(root, sizes, depth)
    name = root.name or "data"
    for real, paths in levels.images.items():
        place = levels.places[real]
        labels = place[depth - 1 : depth]
        domain = place[0] if depth == 2 and place else name
        split = levels.splits.get(real, TRAIN)
        listing.entries += [Entry(path, labels, domain, split=split) for path in paths]
    folders = [folder for folder in levels.folders if len(folder) == depth]
    listing.declared = {(folder[0] if depth == 2 else name, folder[-1]) for folder in folders}
    first = next(entry for entry in listing.entries if entry.labels)
    example = f"classes are folders: '{first.path}' is '{first.label}'"
    if depth == 2:
        listing.taken = f"Domains are the outer folders, and {example} in '{first.domain}'."
        tops = {folder[0] for folder in levels.folders if len(folder) == 1}
        for domain in sorted(tops - {domain for domain, _ in listing.declared}):
            listing.report("left_out", domain, f"'{domain}' has no class folders, and is left out.")
    else:
        listing.taken = f"There is one domain, and {example}."
    if levels.split_folders:
        listing.taken += f" The split is in {some(levels.split_folders, 3)}."
    for path in sorted({"/".join(place[:depth]) for place in sizes if len(place) >= depth}):
        if split_of(path.rpartition("/")[2]) is not None:
            message = (
                f"'{path}' is read as a class, like the folders beside it. If it is part of a "
                "train/val/test layout instead, move it out of this folder."
            )
            listing.report("class_name", path, message)


def _by_metadata(folders: Listing, reading: Reading) -> Listing | None:
    """What the metadata files list, if they give one folder's images several labels."""
    if metadata := metadata_among(folders.beside):
        with suppress(InputError):  # It is then weighed as any other file is.
            listed = from_tables(folders.root, metadata, reading)
            folder_of = {entry.path: entry.label for entry in folders.entries}
            pairs = {(folder_of[e.path], e.label) for e in listed.entries if e.path in folder_of}
            if len(pairs) > len(dict(pairs)) and not listed.doubt:
                return listed
    return None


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
        return not names_groups(series_of(place[1] for place in sizes) or "")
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
    if others := found["table"] + found["other"] + found["arrays"]:
        parts.append(f"If '{root / others[0].path}' is the data, name that file instead.")
    return InputError(" ".join([*parts, _LAYOUTS]))

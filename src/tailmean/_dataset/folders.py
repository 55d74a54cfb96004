"""A folder of data: which of its levels are domains, which are classes and which are splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._dataset.arrays import is_foreign, list_arrays
from tailmean._dataset.listing import Entry, Listing, count, some
from tailmean._dataset.names import name_key
from tailmean._dataset.walk import Found, walk

_TRAIN = frozenset({"train", "training"})
_SPLITS = _TRAIN | {"val", "valid", "validation", "crossval", "dev", "eval", "test", "testing"}
_LAYOUTS = (
    "Arrange the images as <domain>/<class>/<image> or <class>/<image>, or list them in a CSV "
    "with the columns path,label,domain."
)

_Place = tuple[str, ...]
"""The names of the folders that lead to an image."""


def list_folder(root: Path) -> Listing:
    """The labelled images below `root`. Raises InputError where its layout is ambiguous."""
    found: defaultdict[str, list[Found]] = defaultdict(list)
    for item in walk(root):
        found[item.kind].append(item)
    images: defaultdict[_Place, list[str]] = defaultdict(list)
    for item in found["image"]:
        images[tuple(item.path.split("/")[:-1])].append(item.path)

    arrays = [a.path for a in found["arrays"] if "/" not in a.path]
    if any(images) or len(arrays) > 1:
        arrays = [name for name in arrays if not is_foreign(root / name)]
    if arrays and any(images):
        raise InputError(
            f"'{root}' holds both array files ({some(arrays)}) and folders of images. "
            "Keep one kind in it, or name a single .npz file."
        )
    if arrays:
        listing = list_arrays(root, arrays)
    elif any(images):
        listing = _list_images(root, images, [tuple(f.path.split("/")) for f in found["folder"]])
    else:
        raise _nothing_labelled(root, found)

    listing.unsupported += [(item.path, item.detail) for item in found["unsupported"]]
    for item in found["unreadable"]:
        message = f"Cannot read '{item.path}': {item.detail}"
        listing.report("unreadable", item.path, message, "error")
    for item in found["loop"]:
        message = f"'{item.path}' is a link that leads round in a loop; it was not followed."
        listing.report("link_loop", item.path, message, "note")
    return listing


def _list_images(root: Path, images: dict[_Place, list[str]], folders: list[_Place]) -> Listing:
    listing = Listing(root)
    # `places` says where each real folder would be if there were no split folders.
    places = {place: place for place in images}
    splits: list[str] = []
    for depth in (0, 1):
        folders = _drop_splits(root, places, folders, depth, splits)
    if splits:
        listing.report(
            "split_folders",
            splits[0],
            f"The layout has train/val/test folders ({some(splits)}). They are neither classes nor "
            "domains: their images are pooled, and tailmean draws its own validation split. To "
            "keep a test set unseen, move it out of this folder and give it to 'evaluate'.",
        )
    sizes: Counter[_Place] = Counter()
    for real, place in places.items():
        if place:
            sizes[place] += len(images[real])
    if not sizes:
        raise InputError(
            f"'{root}' has train/val/test folders ({some(splits)}) with no class folders in "
            f"them. {_LAYOUTS}"
        )

    depth = 2 if _has_domains(root, sizes) else 1
    _refuse_split_names(root, sizes, depth)
    name = root.name or "data"
    for real, paths in images.items():
        place = places[real]
        if len(place) < depth:
            listing.report(
                "unlabelled",
                paths[0],
                f"Left out {count(len(paths))} in no class folder: {some(paths)}. "
                "Move each into the folder of its class.",
            )
        else:
            domain = place[0] if depth == 2 else name
            listing.entries += [Entry(path, place[depth - 1], domain) for path in paths]
    listing.declared = {(f[0] if depth == 2 else name, f[-1]) for f in folders if len(f) == depth}

    for folder in sorted({p[:n] for p in sizes if len(p) >= depth for n in (1, depth)}):
        if name_key(folder[-1]) in _SPLITS:
            path, role = "/".join(folder), "class" if len(folder) == depth else "domain"
            listing.report(
                "split_name",
                path,
                f"'{path}' is read as a {role}, like the folders beside it. If it is part of a "
                "train/val/test layout instead, move it out of this folder.",
            )
    if depth == 2:
        named = {domain for domain, _ in listing.declared}
        for (domain,) in sorted({f for f in folders if len(f) == 1 and f[0] not in named}):
            listing.report(
                "empty_domain", domain, f"'{domain}' has no class folders, and is left out."
            )
    elif nested := sorted({"/".join(place[:2]) for place in sizes if len(place) > 1}):
        message = (
            f"Read as one domain of <class>/ folders, so sub-folders ({some(nested)}) belong to "
            "their class. If they are the classes, put every image into <domain>/<class>/."
        )
        listing.report("subfolders", nested[0], message, "note")
    return listing


def _drop_splits(
    root: Path, places: dict[_Place, _Place], folders: list[_Place], depth: int, seen: list[str]
) -> list[_Place]:
    """Take train/val/test folders at `depth` out of `places`, and return `folders` without them."""
    children: defaultdict[_Place, set[str]] = defaultdict(set)
    deeper = set()
    for place in places.values():
        if len(place) > depth:
            children[place[:depth]].add(place[depth])
        if len(place) > depth + 1:
            deeper.add(place[:depth])
    parents = set()
    for parent, names in children.items():
        splits = {name for name in names if name_key(name) in _SPLITS}
        # A lone 'train' that holds images is the vehicle, as in DomainNet and VisDA.
        if splits == names and (len(names) > 1 or parent in deeper or depth == 0):
            parents.add(parent)
            seen += ["/".join((*parent, name)) for name in sorted(names)]
        elif len({name_key(name) for name in splits}) > 1:
            raise InputError(
                f"'{root.joinpath(*parent)}' has a train/val/test layout ({some(sorted(splits))}) "
                f"with other folders beside it ({some(sorted(names - splits))}). Move those "
                "away, or name the one folder to read."
            )
    for real, place in places.items():
        if len(place) > depth and place[:depth] in parents:
            # A test folder of loose images beside train/<class>/ has no labels.
            loose = len(place) == depth + 1 and place[:depth] in deeper
            places[real] = () if loose else place[:depth] + place[depth + 1 :]
    return [f[:depth] + f[depth + 1 :] if f[:depth] in parents else f for f in folders]


def _has_domains(root: Path, sizes: Counter[_Place]) -> bool:
    """Whether the top folders are domains. If not they are classes, perhaps with sub-folders."""
    loose: Counter[str] = Counter()
    nested: Counter[str] = Counter()
    for place, size in sizes.items():
        (loose if len(place) == 1 else nested)[place[0]] += size
    tops = sorted(loose.keys() | nested.keys())
    if len(tops) == 1 and _wraps_domains([place[1:] for place in sizes]):
        raise InputError(
            f"'{root}' holds the one folder '{tops[0]}', which itself looks like "
            f"<domain>/<class>/. Name '{root / tops[0]}' instead. If it is a single domain whose "
            "classes have sub-folders, list the images in a CSV with the columns path,label."
        )
    if not loose:
        return True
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


def _wraps_domains(places: list[_Place]) -> bool:
    """Whether the inside of a lone top folder, as an archive leaves one, is itself of domains."""
    if any(len(place) < 2 or name_key(place[0]) in _TRAIN for place in places):
        return False
    return _repeat_names(places) or all(len(p) > 2 and name_key(p[1]) in _SPLITS for p in places)


def _repeat_names(places: Iterable[_Place]) -> bool:
    """Whether second-level names recur under different top folders, as classes do in domains."""
    pairs = {(place[0], name_key(place[1])) for place in places if len(place) > 1}
    return 1 < len({name for _, name in pairs}) < len(pairs)


def _refuse_split_names(root: Path, sizes: Counter[_Place], depth: int) -> None:
    """Stop where a split folder that `_drop_splits` left would become a domain or a class."""
    places = [place for place in sizes if len(place) >= depth]
    classes = {name_key(place[depth - 1]) for place in places}
    for place in places:
        as_domain = depth == 2 and name_key(place[0]) in _TRAIN
        as_class = name_key(place[depth - 1]) in _SPLITS and (
            classes <= _SPLITS
            or (len(place) > depth and (name_key(place[depth]) in classes or len(classes) < 3))
        )
        if as_domain or as_class:
            folder = "/".join(place[: 1 if as_domain else depth])
            raise InputError(
                f"'{folder}' in '{root}' looks like part of a train/val/test layout, but the "
                f"folders around it do not. Name the one folder to read, or rename it if it is a "
                f"{'domain' if as_domain else 'class'}. {_LAYOUTS}"
            )


def _nothing_labelled(root: Path, found: dict[str, list[Found]]) -> InputError:
    if found["image"]:
        parts = [f"'{root}' holds {count(len(found['image']))} but no class folders."]
    else:
        parts = [f"Found no images to read in '{root}'."]
    for kind, number in Counter(item.detail for item in found["unsupported"]).items():
        first = next(item.path for item in found["unsupported"] if item.detail == kind)
        parts.append(
            f"It holds {count(number, f'{kind} file')}, such as '{first}': convert to PNG or JPEG."
        )
    parts += [f"Cannot read '{item.path}': {item.detail}" for item in found["unreadable"][:3]]
    for item in (found["table"] + found["arrays"])[:1]:
        parts.append(f"If '{root / item.path}' is the data, name that file instead.")
    return InputError(" ".join([*parts, _LAYOUTS]))

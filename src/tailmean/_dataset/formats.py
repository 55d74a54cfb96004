"""What kind of file a name, or its first bytes, stands for."""

import re

HEAD_BYTES = 132
"""DICOM's mark ends here."""

IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "jif", "mpo", "png", "apng", "webp", "tif", "tiff", "bmp"}
    | {"gif", "avif", "jp2", "j2k", "ppm", "pgm", "pbm", "pnm"}
    | {"heic", "heif", "hif", "dcm", "dicom", "ima"}
)
OTHER_TABLE_SUFFIXES = frozenset({"xls", "ods", "numbers", "parquet"})
TABLE_SUFFIXES = OTHER_TABLE_SUFFIXES | {"csv", "tsv", "tab", "txt", "lst", "xlsx", "xlsm"}
TABLE_SUFFIXES |= {"json", "jsonl", "ndjson"}
OPAQUE_SUFFIXES = OTHER_TABLE_SUFFIXES | {"mat", "rds", "rdata", "feather", "sav", "dta"}
OPAQUE_SUFFIXES |= {"pkl", "pickle", "npy"}
"""Of data in which no name can be searched for."""
DATA_SUFFIXES = OPAQUE_SUFFIXES | {"xml", "yaml", "yml", "dat", "list"}
"""Of files that may say something about the images beside them."""
OTHER_SUFFIXES = frozenset({"bak", "orig", "old", "tmp", "part", "thm", "xml", "md", "db", "ini"})
"""Never opened. A file of any suffix that is not listed here is judged by its first bytes."""

_UNSUPPORTED = {
    **dict.fromkeys(("dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2"), "camera RAW"),
    **dict.fromkeys(("svs", "ndpi", "mrxs", "czi", "nd2", "lif"), "microscope slide"),
    **dict.fromkeys(("fits", "fit"), "FITS"),
    **{suffix: suffix.upper() for suffix in ("svg", "psd", "eps", "exr", "tga")},
    "jxl": "JPEG XL",
    "nii": "NIfTI",
}
_MARKS = (b"\xff\xd8\xff", b"\x89PNG\r\n", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")


def suffix_of(name: str) -> str:
    """What follows the last dot of a file's name, in lower case."""
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.strip().lower() if dot else ""


def unsupported_type(name: str) -> str | None:
    """The name of the image type, if it is one that we know and cannot read."""
    return _UNSUPPORTED.get(suffix_of(name.lower().removesuffix(".gz")))


def starts_like_an_image(head: bytes) -> bool:
    """Whether these first bytes are, beyond doubt, those of an image that we can read."""
    brands = (b"ftypavif", b"ftypheic", b"ftypheix")
    return (
        head.startswith(_MARKS)
        or head[8:15] == b"WEBPVP8"
        or head[4:12] in brands
        or is_dicom(head)
    )


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def is_bare_dicom(name: str, head: bytes) -> bool:
    """Old exports lack DICOM's mark, and start with an element of group 2 or 8."""
    starts = (b"\2\0", b"\x08\0", b"\0\x08")
    return suffix_of(name) in ("dcm", "dicom", "ima") and head.startswith(starts)


def is_tiff(head: bytes) -> bool:
    return bool(re.match(rb"(II|MM)([*+]\0|\0[*+])", head))


def is_image_folder(name: str) -> bool:
    """Whether a folder's bare name says no more than that it holds images."""
    return bool(re.fullmatch(r"(jpe?g|png|raw|rgb)?(image|img|photo|picture|pic|frame)s?", name))


def is_mask_folder(name: str) -> bool:
    words = "mask|label|annotation|segmentation|seg|segmentationclass|gt|groundtruth"
    return bool(re.fullmatch(f"(train|val|test)?({words})s?", name))


def split_reference(path: str) -> tuple[str, int | None]:
    """`usps.npz#17` as its file and its index. Any other path has no index."""
    file, _, index = path.rpartition("#")
    if file.lower().endswith(".npz") and index.isascii() and index.isdigit() and len(index) < 19:
        return file, int(index)
    return path, None


def held_path(number: int) -> str:
    """What stands for an image that lies in the caller's memory."""
    return f"memory#{number}"


def held_number(path: str) -> int | None:
    """The inverse of `held_path`. Any other path has none."""
    found = re.fullmatch(r"memory#([0-9]{1,18})", path)
    return int(found[1]) if found else None

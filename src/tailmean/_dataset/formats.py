"""What kind of file a name, or its first bytes, stands for."""

HEAD_BYTES = 132
"""DICOM's mark ends here."""

IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "jif", "mpo", "png", "apng", "webp", "tif", "tiff", "bmp"}
    | {"gif", "avif", "jp2", "j2k", "ppm", "pgm", "pbm", "pnm"}
)
TABLE_SUFFIXES = frozenset({"csv", "tsv", "tab", "txt"})
WORKBOOK_SUFFIXES = frozenset({"xlsx", "xlsm", "xls", "ods", "numbers", "parquet"})

_UNSUPPORTED = {
    **dict.fromkeys(("heic", "heif", "hif"), "HEIC"),
    **dict.fromkeys(("dcm", "dicom", "ima"), "DICOM"),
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


def unsupported_type(name: str, head: bytes = b"") -> str | None:
    """The name of the image type, if it is one that we know and cannot read."""
    if head[128:132] == b"DICM":
        return "DICOM"
    if head[4:12] in (b"ftypheic", b"ftypheix", b"ftyphevc") or (
        head[4:12] == b"ftypmif1" and b"avif" not in head[:64]
    ):
        return "HEIC"
    return _UNSUPPORTED.get(suffix_of(name.lower().removesuffix(".gz")))


def starts_like_an_image(head: bytes) -> bool:
    """Whether these first bytes are, beyond doubt, those of an image that we can read."""
    return head.startswith(_MARKS) or head[8:15] == b"WEBPVP8" or head[4:12] == b"ftypavif"

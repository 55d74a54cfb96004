"""Array files: their names, their labels and their pixels."""

from tailmean._dataset.formats import split_reference
from tailmean._dataset.listing.array_labels import is_foreign, list_arrays
from tailmean._dataset.pictures.arrays import image_shape

__all__ = ["image_shape", "is_foreign", "list_arrays", "split_reference"]

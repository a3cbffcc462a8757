"""Values to bytes and back, unchanged or not at all. It knows nothing of links."""

from .codec import Catalog, Translator
from .custom import Codec, Entry
from .limits import MAX_ADDRESSES, MAX_MESSAGE
from .shapes import name_of

__all__ = ["MAX_ADDRESSES", "MAX_MESSAGE", "Catalog", "Codec", "Entry", "Translator", "name_of"]

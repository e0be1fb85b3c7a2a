"""Where bytes live: ranged reads of one file, and a write-once store of many."""

from hflow.store.blob import Blob, FileBlob, MemoryBlob, sha256_of
from hflow.store.local import Store, StoredObject, local_path

__all__ = ["Blob", "FileBlob", "MemoryBlob", "Store", "StoredObject", "local_path", "sha256_of"]

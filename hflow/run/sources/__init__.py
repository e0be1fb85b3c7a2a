"""From files on disk to episodes with ids and metadata, without opening any recording."""

"""What a file holds and where, as learnt from its summary or from a scan."""

from dataclasses import dataclass, field

import numpy as np

from hflow.container.blocks import Block
from hflow.container.records import ROW, Attachment, Channel, Damage, MetadataRecord, Rows


@dataclass
class Contents:
    channels: dict[int, Channel] = field(default_factory=dict)
    metadata: list[MetadataRecord] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    rows: Rows = field(default_factory=lambda: np.empty(0, ROW))
    """Every message, in file order."""
    damage: list[Damage] = field(default_factory=list)

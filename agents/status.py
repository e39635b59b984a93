"""What one flow has done on this worker."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class FlowStatus:
    #: Runs of the flow, by how they ended.
    outcomes: Counter[str] = field(default_factory=Counter)

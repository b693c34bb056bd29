"""The times of one model in Supple and in its peers, and their rows in a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .engines import SUPPLE
from .report import figure, table
from .timing import Times, speedup


@dataclass(frozen=True)
class Measurement:
    times: dict[str, Times]
    """Of Supple, and of each peer that got the results right."""
    compile_seconds: float
    """Supple's."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The other peers, each with a word or two for what it did."""

    @property
    def fastest_peer(self) -> Times:
        peers = [times for name, times in self.times.items() if name != SUPPLE]
        return min(peers, key=lambda times: speedup(self.times[SUPPLE], times))

    @property
    def speedup(self) -> float:
        return speedup(self.times[SUPPLE], self.fastest_peer)

    @property
    def speedup_by_size(self) -> NDArray[np.float64]:
        """For each input set, over the peer that is fastest on that one."""
        own = self.times[SUPPLE]
        peers = [times for name, times in self.times.items() if name != SUPPLE]
        return np.asarray(np.median(np.array(peers) / own, axis=1).min(axis=0))

    def cell(self, engine: str) -> str:
        """The milliseconds for each input set, or why there are none."""
        if engine not in self.times:
            return self.left_out.get(engine, "")
        return " / ".join(map(figure, 1e3 * np.median(self.times[engine], axis=0)))


def measurements_table(results: Mapping[str, Measurement]) -> str:
    named = (engine for each in results.values() for engine in (*each.times, *each.left_out))
    engines = list(dict.fromkeys(named))
    header = ["model", "speed-up", *(f"{engine}, ms" for engine in engines), "compile, s"]
    rows = [
        [name, f"{each.speedup:.2f}", *map(each.cell, engines), f"{each.compile_seconds:.1f}"]
        for name, each in results.items()
    ]
    return table(header, rows)

"""What a run measures."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Timing:
    """Seconds for one call."""

    back_to_back: float
    after_pause: float
    first_call: float


@dataclass
class Result:
    """One row, at one size, on one number of threads."""

    row: str
    size: str
    threads: int
    ours: Timing | None = None
    peers: dict[str, Timing] = field(default_factory=dict)
    #: Ours in other styles, on other layouts and in a debug build.
    variants: dict[str, Timing] = field(default_factory=dict)
    #: The seconds that the machine needs at least, and what sets them.
    floor: float = 0
    limit: str = ""
    copy_bandwidth: float = 0
    peak_multiply_adds: float = 0
    #: Bytes that ours allocates besides its result.
    temporaries: int = 0
    failures: list[str] = field(default_factory=list)

    @property
    def fastest(self) -> str | None:
        return min(self.peers, key=lambda peer: self.peers[peer].back_to_back, default=None)

    def ratio_to(self, peer: str | None) -> float | None:
        if self.ours is None or peer not in self.peers:
            return None
        return self.peers[peer].back_to_back / self.ours.back_to_back

    @property
    def ratio(self) -> float | None:
        return self.ratio_to(self.fastest)

    @property
    def ratio_after_pause(self) -> float | None:
        if self.ours is None or not self.peers:
            return None
        return min(peer.after_pause for peer in self.peers.values()) / self.ours.after_pause


@dataclass(frozen=True)
class TinyCall:
    name: str
    #: Seconds for ours and for plain Rust, into memory that exists and then into new memory.
    seconds: list[float]


@dataclass(frozen=True)
class Build:
    """What one kernel costs, for all instruction sets together."""

    seconds: float
    code_bytes: int


@dataclass
class Run:
    peers: list[str]
    avx2: bool
    #: Whether the peers began with empty compile caches.
    cold: bool
    tiny_calls: list[TinyCall]
    builds: dict[str, Build]
    results: list[Result] = field(default_factory=list)

    @property
    def thread_counts(self) -> list[int]:
        return sorted({result.threads for result in self.results})

    def on(self, threads: int) -> list[Result]:
        """The results in which ours has a time."""
        return [result for result in self.results if result.threads == threads and result.ours]

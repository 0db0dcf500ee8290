"""What kernels and rules may know about a machine."""

from __future__ import annotations

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.runtime.system.current import system
from lanewise.targets.costs import DEFAULT_COSTS, Costs


def host_arch() -> str:
    machine = system.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def triple_for(arch: str) -> str:
    """LLVM's name for this host's system on `arch`, or for Linux where that is another's."""
    return system.triple(arch) if arch == host_arch() else f"{arch}-unknown-linux-gnu"


class DotUnit(NamedTuple):
    """A multiply-accumulate that sums `factor` neighbouring products into each wider lane."""

    left: str  # element types, by NumPy's names
    right: str
    factor: int
    rows: int = 1  # 2 for a unit that multiplies two rows by two columns


@dataclass(frozen=True)
class Target:
    """A machine as data. Kernels ask for capabilities, and never for names or features."""

    name: str
    arch: str  # x86_64, aarch64, or the host's own for `generic`; spirv64 or nvptx64 for a GPU
    triple: str
    features: frozenset[str]  # by LLVM's names, with all that they imply
    vector_bits: int
    registers: int  # vector registers
    selects: bool = True  # whether instruction selection runs
    has_fma: bool = False
    has_ldexp: bool = False  # scaling by a power of two is one instruction
    masked_bits: int = 0  # the narrowest element that masked loads and stores take; 0 for none
    lookup_entries: int = 0  # the largest table of 32-bit values that is looked up in registers
    shuffle_bytes: int = 0  # how far one shuffle of bytes reaches; 0 where there is none
    # For elements of 1, 2, 4 and 8 bytes, the table that one instruction looks up in registers.
    permuted_entries: tuple[int, int, int, int] = (0, 0, 0, 0)
    multiplies_by_lane: bool = False  # a multiply-add can spread one lane of an operand for free
    dot_units: tuple[DotUnit, ...] = ()  # the best first
    sums_byte_pairs: bool = False  # two products of u8 and i8 become a saturated 16-bit sum at once
    tune: str = "generic"  # LLVM's scheduling model
    masks_slowly: bool = False  # masked loads are slow, and masked stores are microcoded
    multiplies_slowly: bool = False  # integer multiplies get a third of the additions' throughput
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    costs: Costs = DEFAULT_COSTS

    @property
    def vector_bytes(self) -> int:
        return self.vector_bits // 8

    @property
    def is_gpu(self) -> bool:
        return self.arch in ("spirv64", "nvptx64")

    def lanes(self, element_bits: int) -> int:
        return self.vector_bits // element_bits

    def has_masks(self, element_bits: int) -> bool:
        return 0 < self.masked_bits <= element_bits

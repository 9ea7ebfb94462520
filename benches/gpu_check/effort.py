"""How much work the steps do. A rehearsal runs a real check's code with other numbers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    shape: str
    # Shapes with other kinds of block. The first two are a mixture and its dense twin.
    other_shapes: tuple[str, ...]
    # Where PyTorch runs. It cannot use the simulator.
    torch_device: str
    # The parts of their names by which the selftest's small and large checks are chosen.
    checks: str
    large_checks: str
    # The stored checkpoints of tests/data, as patterns, and one that is made on the spot.
    stored: tuple[str, ...]
    made: str
    # How long `gramlens bench` and the ceiling repeat each measurement.
    seconds: int
    requests: int
    new_tokens: int
    passages: tuple[int, ...]
    observed_dtypes: tuple[str, ...]
    # The options of the script of the same name.
    compare: str
    decoding: str
    eigenvalues: str
    from_disk: str
    observe: str


REAL = Effort(
    shape="llama-3.1-8b",
    other_shapes=("mixture-small", "mixture-small-dense", "qwen3.5-9b", "qwen3-30b-a3b"),
    torch_device="cuda",
    checks="",
    large_checks="llama-8b",
    stored=("models/*", "llama-outliers"),
    made="llama-large",
    seconds=3,
    requests=256,
    new_tokens=128,
    passages=(500, 2000, 8000),
    observed_dtypes=("bfloat16", "float32"),
    compare="--batches 8 16 32 64 --seconds 5",
    decoding="--batches 64 256 --requests 256",
    eigenvalues="--matrices 7168",
    from_disk="--requests 4096 --questions 1024 --checked 6 --passage 500 --new-tokens 32",
    observe="--batch 4 --passes 5",
)

# `cargo test` has run the whole selftest and every stored checkpoint on the simulator.
REHEARSAL = Effort(
    shape="tiny",
    other_shapes=("tiny-hybrid", "tiny"),
    torch_device="cpu",
    checks="ptx/",
    large_checks="exact/embed/llama-8b",
    stored=("llama-outliers",),
    made="llama-beyond-f16",
    seconds=0,
    requests=2,
    new_tokens=3,
    passages=(16, 24),
    observed_dtypes=("bfloat16",),
    compare="--batches 2 --seconds 0 --rounds 1 --requests 2",
    decoding="--batches 2 --requests 2 --rounds 1 --new-tokens 2",
    eigenvalues="--matrices 8",
    from_disk="--requests 1 --questions 1 --checked 1 --passage 16 --new-tokens 3",
    observe="--batch 1 --passes 1",
)

"""A Gymnasium space for any Unicode text.

`gymnasium.spaces.Text` has a fixed alphabet, and under `AsyncVectorEnv`'s shared memory it returns
the buffer's first contents for ever.
"""

import ctypes
import multiprocessing
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.vector import utils as vector_utils

__all__ = ["TextSpace"]

_SAMPLE_ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789 é"
_SLOT_BYTES = 1 << 18
_LENGTH_BYTES = 4


class TextSpace(gymnasium.Space[str]):
    """The Gymnasium space of every `str`, the empty one too. It works in async vector envs.

    The arguments are Gymnasium's: `seed` seeds `sample`, and `shape` and `dtype` are not needed.

    >>> "café\\n" in TextSpace(), "" in TextSpace(), b"" in TextSpace()
    (True, True, False)
    """

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is not None or probability is not None:
            raise ValueError("TextSpace.sample takes no mask or probability.")
        picks = self.np_random.integers(len(_SAMPLE_ALPHABET), size=self.np_random.integers(16))
        return "".join(_SAMPLE_ALPHABET[pick] for pick in picks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextSpace)

    def __repr__(self) -> str:
        return "TextSpace()"


class _SharedTexts(Sequence[str]):
    """A live view of the workers' observations. The vector env deep-copies it after each step."""

    def __init__(self, slots: Sequence[Any]) -> None:
        self._slots = slots

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        slot = self._slots[index]
        length = int.from_bytes(slot[:_LENGTH_BYTES])
        return slot[_LENGTH_BYTES : _LENGTH_BYTES + length].decode(errors="surrogatepass")

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[str, ...]:
        return tuple(self)


@vector_utils.create_shared_memory.register(TextSpace)
def _create(space: TextSpace, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return [ctx.RawArray(ctypes.c_char, _LENGTH_BYTES + _SLOT_BYTES) for _ in range(n)]


@vector_utils.read_from_shared_memory.register(TextSpace)
def _read(space: TextSpace, shared_memory: Any, n: int = 1) -> Any:
    return _SharedTexts(shared_memory)


@vector_utils.write_to_shared_memory.register(TextSpace)
def _write(space: TextSpace, index: int, value: Any, shared_memory: Any) -> None:
    data = value.encode(errors="surrogatepass")
    if len(data) > _SLOT_BYTES:
        raise ValueError(
            f"An observation of {len(data):,} bytes is over the {_SLOT_BYTES:,} that shared memory "
            "holds. Pass vector_kwargs={'shared_memory': False} to make_vec."
        )
    shared_memory[index][: _LENGTH_BYTES + len(data)] = len(data).to_bytes(_LENGTH_BYTES) + data

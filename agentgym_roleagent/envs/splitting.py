"""Divides one list of questions into a part to train on and a part to test on."""

from collections.abc import Iterable

from agentgym_roleagent._support import check_choice, digest


def plain_question(question: str) -> str:
    """Equal for two questions that differ only in how they were typed."""
    return " ".join(question.casefold().split()).rstrip("?. ")


def places_in(split: str, test_share: float, questions: Iterable[str]) -> list[int]:
    """A hash of its text decides a question's side, so a file may grow or be reordered."""
    check_choice("split", split, ("train", "test"))
    if type(test_share) is not float or not 0 < test_share < 1:
        raise ValueError(f"test_share must be above 0 and below 1; got {test_share!r}.")
    is_a_test = [int(digest(plain_question(each)), 16) < test_share * 2**64 for each in questions]
    if not (places := [at for at, each in enumerate(is_a_test) if each == (split == "test")]):
        raise ValueError(
            f"None of the {len(is_a_test)} tasks falls into the {split} split. Give more tasks, or "
            "another test_share."
        )
    return places

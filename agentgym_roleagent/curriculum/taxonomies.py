"""The types of failure that an analyst chooses from.

The names for ALFWorld, WebShop and search are Role-Agent's (Wang et al., arXiv 2606.10917).
"""

from collections.abc import Mapping
from typing import TypeAlias

from agentgym_roleagent._support import check_choice

Taxonomy: TypeAlias = Mapping[str, str]
"""Each type's name, and what it means."""

_BAD_FORMAT = {"action_format_error": "replies held no action, or one that the env cannot read"}
_GENERAL = {
    **_BAD_FORMAT,
    "repeated_failed_action": "tried a rejected action again and again",
    "missing_precondition": "acted before a step that had to come first",
    "wrong_object": "worked on something that the task did not ask for",
    "loop": "kept doing the same thing in the same state",
    "wrong_outcome": "ended the episode without meeting the task",
    "out_of_steps": "was still working when the steps ran out",
}

TAXONOMIES: Mapping[str, Taxonomy] = {
    "general": _GENERAL,
    "alfworld": {
        "repetitive_exploration": "inspected places that it had already seen",
        "wrong_target_location": "searched where the object was unlikely to be",
        "wrong_receptacle": "left the right object in the wrong place",
        "premature_give_up": "stopped trying while steps remained",
        "missing_precondition": "skipped a needed step, such as opening, holding or heating",
        "repeated_failed_action": "tried a rejected action again and again",
        "navigation_loop": "walked back and forth between the same places",
        "entity_confusion": "mistook a thing for one with a similar name",
        "wrong_object_interaction": "handled an object that the task did not ask for",
        "exhaustive_exploration_failure": "searched until the steps ran out",
        **_BAD_FORMAT,
    },
    "webshop": {
        "irrelevant_query": "searched with words that do not describe the product",
        "wrong_product_selection": "chose a product that does not fit the request",
        "wrong_attribute_selection": "chose the wrong size, colour or other option",
        "missing_attribute_selection": "bought without choosing a required option",
        "premature_purchase": "bought before checking the details",
        "excessive_browsing": "browsed until the steps ran out",
        "repeated_query": "made the same search again",
        "navigation_error": "clicked something that the page does not offer, or lost its way",
        "price_constraint_violation": "bought above the price limit",
        **_BAD_FORMAT,
        "premature_termination": "stopped without buying",
    },
    "search": {
        "wrong_answer": "gave an incorrect answer",
        "insufficient_retrieval": "did not find the evidence that it needed",
        "irrelevant_retrieval_query": "searched for something beside the question",
        "repeated_retrieval_query": "made the same search again",
        "information_misinterpretation": "misread the passages",
        "partial_answer": "answered only part of the question",
        "hallucinated_answer": "gave an answer that no passage supports",
        "premature_answer": "answered before searching enough",
        **_BAD_FORMAT,
    },
    "textworld": {
        **_GENERAL,
        "lost_the_way": "took a wrong exit, or did not find the room that it needed",
        "instructions_not_read": "acted without reading the recipe or the directions",
        "irreversible_mistake": "ate, cut, cooked or took something that lost the game",
    },
    "scienceworld": {
        **_GENERAL,
        "wrong_focus": "focused on something that the task did not ask for",
        "wrong_procedure": "used a method or a device that cannot give the result",
        "misread_measurement": "drew the wrong conclusion from what it measured",
        "ended_process_early": "did not wait for a change to finish",
    },
    "tau2": {
        **_GENERAL,
        "policy_violation": "did something that the policy forbids",
        "wrong_arguments": "called the right tool with a wrong id, amount or option",
        "missed_request": "left part of what the customer wanted undone",
        "missing_information": "did not tell the customer something that they asked for",
        "needless_transfer": "handed over or gave up on a case that it could solve",
    },
}


def resolve(taxonomy: str | Taxonomy) -> Taxonomy:
    if isinstance(taxonomy, Mapping) and taxonomy:
        return dict(taxonomy)
    check_choice("taxonomy, unless a dict of failure types,", taxonomy, TAXONOMIES)
    return TAXONOMIES[str(taxonomy)]

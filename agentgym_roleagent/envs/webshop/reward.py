"""WebShop's score for a purchase, quirks included."""

from collections.abc import Callable, Iterable, Sequence

from rapidfuzz import fuzz, utils

from agentgym_roleagent.envs.webshop.goals import Goal
from agentgym_roleagent.envs.webshop.products import Product

Nouns = Callable[[str], Sequence[str]]

# An option that holds one of these stands for the first that it holds: "titanium" is "tan".
_COLOURS = """
alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown
burgundy camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac
copper coral cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold granite
grape graphite grass gray green grey heather indigo ivory ivy khaki lavender lemon leopard light
lilac lime magenta maroon mauve merlot midnight mint mocha multicolor mushroom mustard natural navy
nude olive orange peach pewter pink plum purple rainbow red rose royal rust sand sapphire seashell
silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut
wheat white wine yellow
""".split()  # noqa: SIM905
_LATIN_1 = dict.fromkeys(range(128, 256))
_ALIKE = 85


def score(bought: Product, chosen: Iterable[str], price: float, goal: Goal, nouns: Nouns) -> float:
    """The share of attributes, options and price that are met, times a factor for the type."""
    texts = [text.lower() for text in (bought.title, " ".join(bought.features), bought.description)]
    attributes = sum(
        any(_alike(own, wanted) for own in bought.attributes)
        or any(wanted in text for text in texts)
        for wanted in goal.attributes
    )
    values = [_as_colour(value) for value in chosen]
    options = sum(
        any(_alike(value, _as_colour(wanted)) for value in values) for wanted in goal.options
    )
    met = attributes + options + (price <= goal.price_limit)
    asked = len(goal.attributes) + len(goal.options) + 1
    return met / asked * type_factor(bought, goal.product, nouns)


def type_factor(bought: Product, wanted: Product, nouns: Nouns) -> float:
    wanted_nouns = nouns(wanted.title)
    overlap = 0.2
    if wanted_nouns:
        overlap = len({*nouns(bought.title)} & {*wanted_nouns}) / len(wanted_nouns)
    if overlap < 0.1:
        return 0.1 if overlap else 0.0
    same_shelf = len(_categories(bought) & _categories(wanted)) >= 2
    return 1.0 if overlap > 0.2 or same_shelf or bought.query == wanted.query else 0.5


def _categories(product: Product) -> set[str]:
    return {part.strip() for part in product.category_path.split("\u203a")}


def _as_colour(option: str | tuple[str, str]) -> str:
    """WebShop passes a synthetic goal's (name, value) pair as if it were text.

    So its value counts as a colour only when it is exactly one, and its name joins the match.
    """
    return next((colour for colour in _COLOURS if colour in option), str(option))


def _alike(first: str, second: str) -> bool:
    first, second = (utils.default_process(text.translate(_LATIN_1)) for text in (first, second))
    return round(fuzz.token_set_ratio(first, second)) > _ALIKE

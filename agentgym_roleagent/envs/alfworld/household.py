"""What rooms hold and where things are usually kept.

The generator furnishes its rooms from this table, and the expert looks in the usual places first.
"""

from dataclasses import dataclass

OPENABLE = frozenset({"cabinet", "drawer", "fridge", "microwave", "safe"})
REPEATABLE = frozenset({"cabinet", "countertop", "drawer", "shelf", "sidetable"})
LAMP = "desklamp"
LAMP_PLACES = ("desk", "dresser", "sidetable")


@dataclass(frozen=True, slots=True)
class Item:
    places: tuple[str, ...]
    """The likeliest first."""
    traits: tuple[str, ...]


def _items(names: str, places: str, traits: str = "") -> dict[str, Item]:
    return dict.fromkeys(names.split(), Item(tuple(places.split()), tuple(traits.split())))


ROOMS = {
    "kitchen": {
        **_items(
            "apple potato tomato",
            "countertop fridge diningtable sinkbasin microwave garbagecan",
            "cleanable heatable coolable sliceable",
        ),
        **_items("bread", "countertop diningtable fridge microwave", "heatable coolable sliceable"),
        **_items(
            "lettuce", "countertop diningtable fridge sinkbasin", "cleanable coolable sliceable"
        ),
        **_items(
            "cup mug plate",
            "cabinet countertop diningtable sinkbasin shelf microwave fridge",
            "cleanable heatable coolable",
        ),
        **_items(
            "bowl pan pot",
            "cabinet stoveburner countertop diningtable fridge",
            "cleanable coolable",
        ),
        **_items("fork knife spoon", "drawer diningtable countertop sinkbasin", "cleanable"),
        **_items("peppershaker saltshaker", "cabinet countertop diningtable drawer shelf"),
    },
    "bathroom": {
        **_items(
            "cloth soapbar",
            "countertop sinkbasin bathtubbasin cabinet shelf toilet garbagecan",
            "cleanable",
        ),
        **_items(
            "candle soapbottle spraybottle toiletpaper",
            "cabinet countertop toilet shelf drawer garbagecan",
        ),
    },
    "bedroom": {
        **_items("alarmclock", "sidetable desk dresser shelf"),
        **_items("book cellphone laptop", "bed desk sidetable dresser drawer"),
        **_items("cd pen pencil", "desk drawer shelf sidetable dresser garbagecan"),
    },
    "living room": {
        **_items(
            "creditcard keychain watch", "coffeetable sidetable dresser drawer shelf sofa safe"
        ),
        **_items("newspaper pillow remotecontrol", "sofa armchair coffeetable sidetable"),
        **_items("statue vase", "shelf sidetable coffeetable dresser"),
    },
}

ITEMS = {name: item for room in ROOMS.values() for name, item in room.items()}


def usual_places(thing: str) -> tuple[str, ...]:
    if thing == LAMP:
        return LAMP_PLACES
    return ITEMS[thing].places if thing in ITEMS else ()

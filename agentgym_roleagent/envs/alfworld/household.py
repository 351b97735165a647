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
    traits: tuple[str, ...]


def _items(names: str, places: str, traits: str = "") -> dict[str, Item]:
    return dict.fromkeys(names.split(), Item(tuple(places.split()), tuple(traits.split())))


ROOMS = {
    "kitchen": {
        **_items(
            "apple potato tomato",
            "countertop diningtable fridge garbagecan microwave sinkbasin",
            "cleanable heatable coolable sliceable",
        ),
        **_items("bread", "countertop diningtable fridge microwave", "heatable coolable sliceable"),
        **_items(
            "lettuce", "countertop diningtable fridge sinkbasin", "cleanable coolable sliceable"
        ),
        **_items(
            "cup mug plate",
            "cabinet countertop diningtable fridge microwave shelf sinkbasin",
            "cleanable heatable coolable",
        ),
        **_items(
            "bowl pan pot",
            "cabinet countertop diningtable fridge stoveburner",
            "cleanable coolable",
        ),
        **_items("fork knife spoon", "countertop diningtable drawer sinkbasin", "cleanable"),
        **_items("peppershaker saltshaker", "cabinet countertop diningtable drawer shelf"),
    },
    "bathroom": {
        **_items(
            "cloth soapbar",
            "bathtubbasin cabinet countertop garbagecan shelf sinkbasin toilet",
            "cleanable",
        ),
        **_items(
            "candle soapbottle spraybottle toiletpaper",
            "cabinet countertop drawer garbagecan shelf toilet",
        ),
    },
    "bedroom": {
        **_items("alarmclock", "desk dresser shelf sidetable"),
        **_items("book cellphone laptop", "bed desk drawer dresser sidetable"),
        **_items("cd pen pencil", "desk drawer dresser garbagecan shelf sidetable"),
    },
    "living room": {
        **_items(
            "creditcard keychain watch", "coffeetable drawer dresser safe shelf sidetable sofa"
        ),
        **_items("newspaper pillow remotecontrol", "armchair coffeetable sidetable sofa"),
        **_items("statue vase", "coffeetable dresser shelf sidetable"),
    },
}

ITEMS = {name: item for room in ROOMS.values() for name, item in room.items()}


def usual_places(thing: str) -> tuple[str, ...]:
    if thing == LAMP:
        return LAMP_PLACES
    return ITEMS[thing].places if thing in ITEMS else ()

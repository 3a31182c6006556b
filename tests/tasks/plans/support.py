"""A small tool library of errands, with generated examples."""

from connectionmind import PlanExample, ToolLibrary

ERRANDS = ToolLibrary(
    fewest_steps=2,
    most_steps=4,
    references={"last result": "previous", "step 1": 1, "step 2": 2},
    topic="what",
    situation=["hour"],
    tools={
        "ride": {
            "meaning": "take a ride",
            "parameters": {"to": ["home", "hotel"]},
            "yields_result": True,
            "exclusive": True,
        },
        "walk": {"exclusive": True},
        "find": {
            "parameters": {
                "what": ["<END>; tea", "café"],
                "near": ["here", "last result", "step 1", "step 2"],
            },
            "yields_result": True,
        },
        "weather": {},
    },
)
RIDE, WALK, WEATHER = {"tool": "ride", "to": "hotel"}, {"tool": "walk"}, {"tool": "weather"}


def find(near, what="café"):
    return {"tool": "find", "what": what, "near": near}


PLANS = {
    "morning": [WEATHER, find("here", "<END>; tea")],
    "night": [RIDE, find("last result"), WEATHER],
}


def errands(count=40):
    hours = list(PLANS)
    return [
        PlanExample(
            context={"hour": hours[n % 2], "age": n % 3, "likes": ["café"]},
            plan=PLANS[hours[n % 2]],
        )
        for n in range(count)
    ]

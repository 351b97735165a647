"""An agent of the OpenAI Agents SDK, which knows nothing of this library, and generated tasks."""

import itertools
import random
import ssl

import agents
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

agents.set_tracing_disabled(True)

NAMES = ["Ada", "Ben", "Cy", "Di", "Eve", "Flo", "Gus", "Hal"]
ITEMS = ["lamp", "desk", "mug", "rug", "fan", "pan", "clock", "vase"]
# Each of the carrier's codes calls for one remedy. The agent is not told which.
REMEDIES = {"refund": "AFKP", "resend": "BGLM", "repair": "CHIN", "wait": "DEJO"}
TASKS = [
    {"question": f"{name} asks about the {item}.", "item": item, "code": code, "remedy": remedy}
    for remedy, codes in REMEDIES.items()
    for name, item, code in itertools.product(NAMES, ITEMS, codes)
]
random.Random(0).shuffle(TASKS)
TASKS = [{**task, "id": number} for number, task in enumerate(TASKS)]
# A new client would load the certificates again, which takes longer than a small model's episode.
CERTIFICATES = ssl.create_default_context()


@agents.function_tool
def track(context: agents.RunContextWrapper, item: str) -> str:
    """Look up the carrier's code for an item: one of A B C D E F G H I J K L M N O P."""
    return context.context["code"] if item == context.context["item"] else "unknown"


@agents.function_tool
def settle(context: agents.RunContextWrapper, remedy: str) -> str:
    """Close the case with refund, resend, repair or wait."""
    context.context.setdefault("settled", remedy)
    return "closed"


async def serve_customer(task, base_url):
    http = DefaultAsyncHttpxClient(verify=CERTIFICATES)
    async with AsyncOpenAI(base_url=base_url, api_key="none", http_client=http) as client:
        model = agents.OpenAIChatCompletionsModel("policy", client)
        agent = agents.Agent(
            "Desk", instructions="Help the customer.", model=model, tools=[track, settle]
        )
        await agents.Runner.run(agent, task["question"], context=task, max_turns=4)
    return task.get("settled") == task["remedy"]

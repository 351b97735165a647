"""Agents that speak the Responses API or Anthropic's Messages, with the real clients."""

import json

import openai
import pydantic
import pytest
from speaking import AGENTS, CALL, SCHEMA, answered

from agentgym_roleagent.envs import AgentEnv
from agentgym_roleagent.llm import Reply

TASKS = [{"question": "Tidy up."}]


def played(agent, *replies):
    """The prompts, and what the agent returned."""
    returned = []
    with AgentEnv(lambda task, url: returned.append(agent(url)) or 1, TASKS) as env:
        prompts = [env.reset()[0], *(env.step(reply)[0] for reply in replies)]
    return prompts[:-1], *returned


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("stream", [False, True])
def test_the_policy_sees_the_same_conversation_in_any_protocol(agent, stream):
    turn = f"<think>Twice.</think>Now.\n{CALL % 'ls'}\n{CALL % 'pwd'}"
    (first, second), (ran, answer) = played(lambda url: agent(url, stream), turn, "Done.")
    assert (ran, answer) == (["ls", "pwd"], "Done.")
    assert first.tools == [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
    system, user, assistant, *results = second.conversation
    assert (system.role, system.content, user.content) == ("system", "Be careful.", "Tidy up.")
    # It is the turn as it was sampled, so the episode stays one sequence.
    assert assistant.content == "<think>Twice.</think>Now."
    assert [(each.call_id, each.content) for each in results] == [
        (call.id, answered(call.arguments["command"])) for call in assistant.calls
    ]


def responses(url):
    return openai.OpenAI(base_url=url, api_key="-").responses


def test_a_response_that_was_cut_off_says_so():
    _, response = played(lambda url: responses(url).create(input="Hi."), Reply("An", cut_off=True))
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    openai.types.responses.Response.model_validate(response.model_dump())


def test_a_custom_tool_gets_free_text():
    tools = [{"type": "custom", "name": "patch", "description": "Applies a patch."}]

    def agent(url):
        choice = {"type": "custom", "name": "patch"}
        with responses(url).stream(
            model="m", input="Hi.", tools=tools, tool_choice=choice
        ) as events:
            return events.get_final_response().output

    [prompt], [call] = played(agent, 'patch({"input": "+a"})')
    assert (call.type, call.input) == ("custom_tool_call", "+a")
    assert prompt.conversation.options.tool_choice["function"] == {"name": "patch"}


IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"input": [{"role": "user", "content": [IMAGE]}]}, "input_image"),
    ],
)
def test_what_only_a_provider_can_do_is_refused_by_name(fields, name):
    def agent(url):
        with pytest.raises(openai.BadRequestError, match=name):
            responses(url).create(**{"input": "Hi.", **fields})
        return responses(url).create(input="Hi.").output_text

    assert played(agent, "Hello.")[1] == "Hello."


@pytest.mark.extras
def test_anthropics_options_are_honoured_or_refused():
    import anthropic

    def agent(url):
        create = anthropic.Anthropic(base_url=url, api_key="-").messages.create
        asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
        prefilled = [*asked["messages"], {"role": "assistant", "content": "He"}]
        with pytest.raises(anthropic.BadRequestError, match="prefilled"):
            create(**asked | {"messages": prefilled})
        wanted = {"format": {"type": "json_schema", "schema": SCHEMA}}
        return create(**asked, stop_sequences=["END"], output_config=wanted).content[0].text

    [prompt], text = played(agent, "{}END of it")
    assert text == "{}"
    assert prompt.conversation.options.response_format["json_schema"]["schema"] == SCHEMA


@pytest.mark.extras
@pytest.mark.parametrize("stream", [False, True])
def test_the_agents_sdk_at_its_defaults_with_structured_output(stream):
    import agents

    class Report(pydantic.BaseModel):
        name: str

    @agents.function_tool
    def bash(command: str) -> str:
        return answered(command)

    async def run(task, url):
        provider = agents.OpenAIProvider(base_url=url, api_key="-")
        config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
        agent = agents.Agent("Tidier", instructions="Be careful.", tools=[bash], output_type=Report)
        if not stream:
            return (await agents.Runner.run(agent, "Go.", run_config=config)).final_output
        result = agents.Runner.run_streamed(agent, "Go.", run_config=config)
        assert [event async for event in result.stream_events()]
        return result.final_output

    with AgentEnv(run, TASKS, lambda task, answer: answer == Report(name="Alice")) as env:
        prompt, _ = env.reset()
        assert "name" in json.dumps(prompt.conversation.options.response_format["json_schema"])
        assert env.step(CALL % "ls")[4]["raw_observation"] == answered("ls")
        assert env.step('{"name": "Alice"}')[1] == 1

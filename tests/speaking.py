"""One small agent in each protocol. Each returns the commands that it ran, and its answer."""

import functools
import json

import openai
import pytest

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
CALL = '<tool_call>{"name": "bash", "arguments": {"command": "%s"}}</tool_call>'


def answered(command):
    return f"It ran {command}."


def with_responses(url, stream, by_id=False):
    responses, ran = openai.OpenAI(base_url=url, api_key="-", max_retries=0).responses, []
    tools = [{"type": "function", "name": "bash", "parameters": SCHEMA}]
    request = {"model": "m", "instructions": "Be careful.", "tools": tools}
    request["input"] = [{"role": "user", "content": "Tidy up."}]
    while True:
        if stream:
            with responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = responses.create(**request)
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return ran, response.output_text
        if by_id:
            request |= {"previous_response_id": response.id, "input": []}
        else:
            request["input"] += [item.model_dump(exclude_none=True) for item in response.output]
        for call in calls:
            ran.append(json.loads(call.arguments)["command"])
            result = {"call_id": call.call_id, "output": answered(ran[-1])}
            request["input"].append({"type": "function_call_output", **result})


def with_messages(url, stream):
    import anthropic

    client, ran = anthropic.Anthropic(base_url=url, api_key="-", max_retries=0), []
    messages = [{"role": "user", "content": "Tidy up."}]
    request = {"model": "m", "max_tokens": 99, "system": "Be careful.", "messages": messages}
    request["tools"] = [{"name": "bash", "input_schema": SCHEMA}]
    while True:
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
        if reply.stop_reason != "tool_use":
            return ran, reply.content[-1].text
        results = []
        for call in (block for block in reply.content if block.type == "tool_use"):
            ran.append(call.input["command"])
            result = {"tool_use_id": call.id, "content": answered(ran[-1])}
            results.append({"type": "tool_result", **result})
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})


AGENTS = [
    pytest.param(with_responses, id="responses"),
    pytest.param(functools.partial(with_responses, by_id=True), id="responses-by-id"),
    pytest.param(with_messages, id="messages", marks=pytest.mark.extras),
]

"""What servers answer, beside a plain reply."""

import time
import warnings
from types import SimpleNamespace

import pytest
from server import completion

from agentgym_roleagent.chat import client
from agentgym_roleagent.chat.client import TooLongError
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.envs import EpisodeError
from agentgym_roleagent.envs.tau2.customer import Customer
from agentgym_roleagent.llm import ChatError, OpenAIChat
from agentgym_roleagent.llm.batcher import wait_for
from agentgym_roleagent.llm.loading import load_chat_model
from agentgym_roleagent.response import parse_response
from agentgym_roleagent.roles.judge import read_verdict
from agentgym_roleagent.rollout.players import Chatting

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=lambda _: None, time=time.time))


def refusal(status, message, **fields):
    return status, {"error": {"message": message, **fields}}, {}


def error_of(server, answer):
    server.answer = lambda request: answer
    with pytest.raises(ChatError) as caught:
        OpenAIChat(server.url, "m", retries=1).chat([HELLO])
    return caught.value


@pytest.mark.parametrize(
    "answer",
    [
        completion("<action>look</action>", "abort"),
        completion("", "ERROR"),
        completion("go to", "insufficient_system_resource"),
        completion("", "content_filter"),
        completion(None, None),
        {"error": {"message": "The engine died."}},
        {**completion("look"), "error": "lost"},
        {"choices": [{"message": {"content": "look"}, "error": {"code": 502}}]},
    ],
)
def test_a_failure_with_a_status_of_success_is_retried_and_then_an_error(server, answer):
    error = error_of(server, answer)
    assert type(error) is ChatError and not error.lasting and len(server.requests) == 2


@pytest.mark.parametrize("status", [200, 400, 422, 500])
@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 9 tokens.",
        "Your input exceeds the context window of this model.",
        "'max_tokens' is too large: 5. This model's maximum context length is 9 tokens",
        "The decoder prompt (length 12) is longer than the maximum model length of 9.",
        "The input (12 tokens) is longer than the model's context length (9 tokens).",
        "Input length (12 tokens) exceeds the maximum allowed length (9 tokens).",
        "`inputs` tokens + `max_new_tokens` must be <= 9.",
        "`inputs` must have less than 9 tokens. Given: 12",
        "request (12 tokens) exceeds the available context size (9 tokens)",
        "the input length exceeds the context length",
        "Trying to keep the first 12 tokens when context the overflows.",
        "tokens to keep from the initial prompt is greater than the context length",
        "prompt is too long: 12 tokens > 9 maximum",
        "input length and `max_tokens` exceed context limit",
        "The input token count (12) exceeds the maximum number of tokens allowed (9).",
    ],
)
def test_an_overlong_prompt_in_each_servers_words(server, status, message):
    error = error_of(server, refusal(status, message))
    assert isinstance(error, TooLongError) and not error.lasting and len(server.requests) == 1


@pytest.mark.parametrize(
    ("answer", "lasting"),
    [
        (refusal(401, "Who?"), True),
        (refusal(403, "No."), True),
        (refusal(404, "Where?"), True),
        (refusal(400, "The model `m` does not exist."), True),
        (refusal(400, "temperature must be at most 2"), True),
        (refusal(400, "max_tokens=99 cannot be greater than max_model_len=9"), True),
        (refusal(400, "Unrecognized request argument supplied: top_a"), True),
        (refusal(400, "Invalid 'user': string too long.", code="invalid_parameter"), True),
        ((400, [{"error": {"message": "API key not valid."}}], {}), True),
        (refusal(429, "Pay.", code="insufficient_quota"), True),
        (refusal(400, "Filtered.", code="content_filter"), False),
        (refusal(400, "Invalid parameter: it is empty.", param="messages"), False),
        ((422, {"detail": [{"msg": "Bad.", "input": "maximum context length, seed"}]}, {}), False),
        (refusal(429, "Request too large: tokens per minute."), False),
        (refusal(500, "context deadline exceeded"), False),
        (refusal(504, "The request took too long."), False),
    ],
)
def test_other_refusals_last_or_not(server, answer, lasting):
    error = error_of(server, answer)
    assert type(error) is ChatError and error.lasting == lasting
    assert not (lasting and error.of_this_request)


def test_a_reasoning_model_needs_no_option_and_is_warned_of_once(server):
    def answer(request):
        if "max_tokens" in request:
            return refusal(400, "Unsupported parameter: 'max_tokens'.")
        if "temperature" in request:
            return refusal(400, "Only the default.", param="temperature", code="unsupported_value")
        return "look"

    server.answer = answer
    chat = OpenAIChat(server.url, "m", temperature=0, max_tokens=7, retries=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert chat.chat([HELLO] * 8) == ["look"] * 8
    assert sum("refuses" in str(each.message) for each in caught) == 2
    server.requests.clear()
    chat.chat([HELLO])
    assert [each["max_completion_tokens"] for each in server.requests] == [7]
    server.answer = lambda request: refusal(400, "max_tokens or model output limit was reached.")
    assert chat.chat([HELLO])[0].cut_off


def test_template_arguments_reach_the_server(server):
    server.answer = lambda request: "look"
    options = {"temperature": 0, "max_new_tokens": 4, "template_arguments": {"a": False, "b": 1}}
    extra = {"chat_template_kwargs": {"b": 2}, "top_k": 1}
    load_chat_model("m", server.url, extra_body=extra, **options).chat([HELLO])
    [sent] = server.requests
    assert (sent["chat_template_kwargs"], sent["top_k"]) == ({"a": False, "b": 2}, 1)


LOOK, HELP = "<action>look</action>", "<action>help</action>"
THINKING_PART = {"type": "thinking", "thinking": [{"type": "text", "text": HELP}]}


@pytest.mark.parametrize(
    ("answer", "prompt", "command"),
    [
        (completion(None, reasoning_content=LOOK), "", "look"),
        (completion("\n", reasoning="Thought: hm.\nAction: look"), "", "look"),
        (completion(None, reasoning=f"Maybe {HELP}. No.\n{LOOK}"), "", "look"),
        (completion(None, reasoning=f"{LOOK}\nObservation: dark\n{HELP}"), "", "look"),
        (completion(None, reasoning=f"Maybe {HELP}, but no."), "", ""),
        (completion(None, "length", reasoning=HELP), "", ""),
        (completion(LOOK, reasoning=f"</thi</think>nk></THINK>{HELP}"), "", "look"),
        (completion([THINKING_PART, {"type": "text", "text": LOOK}]), "", "look"),
        (completion(f"One way is {HELP}, but", "length"), "", ""),
        (completion(f"So:\n{HELP}\nThat would", "length"), "Use <think></think>.", ""),
        (completion(f"So:\n{LOOK}\nThat would", "length"), "", "look"),
        (completion("<think>Maybe <action>help"), "", ""),
        (completion(None, reasoning="Maybe <action>help"), "", ""),
        (completion(None, reasoning="<action>look"), "", "look"),
        (completion(f"<think>{HELP}</think><action>look"), "", "look"),
    ],
)
def test_what_a_served_agent_plays(server, answer, prompt, command):
    server.answer = lambda request: answer
    player = Chatting(OpenAIChat(server.url, "m", stop=["</action>"]).chat)
    player.begin(None, 0)
    reply = wait_for(player.act(Conversation.of_user(prompt), {}))
    assert (parse_response(reply).command if reply.is_whole else "") == command


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (completion(None, reasoning="<action_type>noisy</action_type>"), "noisy"),
        (completion("It may be <action_type>noisy</action_type>, but", "length"), None),
        (completion("[THINK]<action_type>noisy</action_type>[/THINK]critical"), "critical"),
    ],
)
def test_what_a_served_judge_says(server, answer, verdict):
    server.answer = lambda request: answer
    assert read_verdict(OpenAIChat(server.url, "m").chat([HELLO])[0]) == verdict


@pytest.mark.parametrize(
    ("answer", "heard"),
    [
        (completion("SECRET</think>Hello."), "Hello."),
        (completion("<think>a</think>SECRET</think>Hello."), "Hello."),
        (completion("<|channel|>analysis<|message|>SECRET<|channel|>final<|message|>Hi."), "Hi."),
        (completion("SECRET, so I sh", "length"), None),
        (completion("[THINK]SECRET"), None),
        (completion(None, reasoning="SECRET"), None),
    ],
)
def test_a_customers_reasoning_never_reaches_the_agent(server, answer, heard):
    server.answer = lambda request: answer
    customer = Customer(OpenAIChat(server.url, "m"), "", {}, None)
    if heard:
        assert customer.answer("Hi!") == heard
    else:
        with pytest.raises(EpisodeError):
            customer.answer("Hi!")

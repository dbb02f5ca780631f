"""Request text or a `Triage` from the proxy, with client libraries that only get a base URL.

Each function takes `(base_url, stream)`.
"""

import asyncio
import os
from functools import partial

import openai
from helpers.gate import MESSAGES
from helpers.proxy import CLIENT_KEY, create_openai_client
from pydantic import BaseModel
lazy import anthropic
lazy import instructor
lazy import litellm
lazy from langchain_anthropic import ChatAnthropic
lazy from langchain_openai import ChatOpenAI
lazy from pydantic_ai import Agent, NativeOutput
lazy from pydantic_ai.models import infer_model
lazy from pydantic_ai.providers.anthropic import AnthropicProvider
lazy from pydantic_ai.providers.openai import OpenAIProvider

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # otherwise importing it downloads a file

MODEL = "gpt-4.1"
ANTHROPIC_MODEL = "claude-sonnet-4-6"
PROMPT = MESSAGES[0]["content"]


class Triage(BaseModel):
    """A support request."""

    intent: str


TRIAGE_SCHEMA = Triage.model_json_schema()


def create_anthropic_client(base_url):
    return anthropic.Anthropic(base_url=base_url, api_key=CLIENT_KEY, max_retries=0)


def request_openai_completion(base_url, stream, **options):
    with create_openai_client(base_url) as client:
        if not stream:
            return client.chat.completions.parse(model=MODEL, messages=MESSAGES, **options)
        with client.chat.completions.stream(model=MODEL, messages=MESSAGES, **options) as events:
            return events.get_final_completion()


def request_openai_response(base_url, stream, **options):
    options = {"model": MODEL, "input": PROMPT} | options
    with create_openai_client(base_url) as client:
        if not stream:
            return client.responses.parse(**options)
        with client.responses.stream(**options) as events:
            return events.get_final_response()


def request_anthropic_message(base_url, stream, **options):
    options = {"model": ANTHROPIC_MODEL, "max_tokens": 100, "messages": MESSAGES} | options
    with create_anthropic_client(base_url) as client:
        if not stream:
            return client.messages.parse(**options)
        with client.messages.stream(**options) as events:
            return events.get_final_message()


def request_with_openai_parse(base_url, stream):
    completion = request_openai_completion(base_url, stream, response_format=Triage)
    return completion.choices[0].message.parsed


def request_with_openai_tools(base_url, stream):
    tools = [openai.pydantic_function_tool(Triage)]
    completion = request_openai_completion(base_url, stream, tools=tools)
    (call,) = completion.choices[0].message.tool_calls
    return call.function.parsed_arguments


def request_with_responses_parse(base_url, stream):
    return request_openai_response(base_url, stream, text_format=Triage).output_parsed


def request_with_responses_tools(base_url, stream):
    tools = [openai.pydantic_function_tool(Triage)]
    (call,) = request_openai_response(base_url, stream, tools=tools).output
    return call.parsed_arguments


def request_with_anthropic_parse(base_url, stream):
    return request_anthropic_message(base_url, stream, output_format=Triage).parsed_output


def request_with_anthropic_tools(base_url, stream):
    tools = [{"name": "Triage", "input_schema": TRIAGE_SCHEMA}]
    message = request_anthropic_message(base_url, stream, tools=tools, tool_choice={"type": "any"})
    assert message.stop_reason == "tool_use"
    return Triage(**message.content[0].input)


def request_with_instructor(base_url, stream):
    with create_openai_client(base_url) as openai_client:
        client = instructor.from_openai(openai_client)
        options = {"model": MODEL, "messages": list(MESSAGES), "response_model": Triage}
        return list(client.create_partial(**options))[-1] if stream else client.create(**options)


def request_with_langchain(base_url, stream, *, api, method=None):
    """Return text if `method` is None."""
    options = {"api_key": CLIENT_KEY, "max_retries": 0}
    if api == "messages":
        model = ChatAnthropic(model=ANTHROPIC_MODEL, base_url=base_url, **options)
    else:
        options["use_responses_api"] = api == "responses"
        model = ChatOpenAI(model=MODEL, base_url=f"{base_url}/v1", **options)
    if method is None:
        replies = model.stream(PROMPT) if stream else [model.invoke(PROMPT)]
        return "".join(reply.text for reply in replies)
    runnable = model.with_structured_output(Triage, method=method)
    return list(runnable.stream(PROMPT))[-1] if stream else runnable.invoke(PROMPT)


def request_with_pydantic_ai(base_url, stream, *, model, output="tool"):
    """`model` is a name such as "openai:gpt-4.1", from which pydantic-ai selects the API."""
    output_type = {"text": str, "tool": Triage, "native": NativeOutput(Triage)}[output]

    def create_provider(name):
        if name == "anthropic":
            return AnthropicProvider(base_url=base_url, api_key=CLIENT_KEY)
        return OpenAIProvider(base_url=f"{base_url}/v1", api_key=CLIENT_KEY)

    async def run_agent():
        async with Agent(infer_model(model, create_provider), output_type=output_type) as agent:
            if not stream:
                return (await agent.run(PROMPT)).output
            async with agent.run_stream(PROMPT) as result:
                return await result.get_output()

    return asyncio.run(run_agent())


def request_with_litellm(base_url, stream, *, model, **options):
    """Return a `Triage` if `options` are given, or else text."""
    api_base = base_url if model.startswith("anthropic/") else f"{base_url}/v1"
    reply = litellm.completion(
        model, list(MESSAGES), api_base=api_base, api_key=CLIENT_KEY, stream=stream, **options
    )
    message = (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message
    if not options:
        return message.content
    text = message.tool_calls[0].function.arguments if "tools" in options else message.content
    return Triage.model_validate_json(text)


_APIS = ("chat", "responses", "messages")
_PYDANTIC_AI_MODELS = (f"openai-chat:{MODEL}", f"openai:{MODEL}", f"anthropic:{ANTHROPIC_MODEL}")
_LITELLM_MODELS = (f"openai/{MODEL}", f"openai/responses/{MODEL}", f"anthropic/{ANTHROPIC_MODEL}")
_LITELLM_TOOLS = [{"type": "function", "function": {"name": "Triage", "parameters": TRIAGE_SCHEMA}}]

TEXT_CLIENTS = {
    "openai-chat": lambda *arguments: (
        request_openai_completion(*arguments).choices[0].message.content
    ),
    "openai-responses": lambda *arguments: request_openai_response(*arguments).output_text,
    "anthropic-messages": lambda *arguments: request_anthropic_message(*arguments).content[0].text,
}
STRUCTURED_CLIENTS = {
    "openai-chat-schema": request_with_openai_parse,
    "openai-chat-tools": request_with_openai_tools,
    "openai-responses-schema": request_with_responses_parse,
    "openai-responses-tools": request_with_responses_tools,
    "anthropic-messages-schema": request_with_anthropic_parse,
    "anthropic-messages-tools": request_with_anthropic_tools,
    "instructor-chat-tools": request_with_instructor,
}
for api, agent_model, litellm_model in zip(
    _APIS, _PYDANTIC_AI_MODELS, _LITELLM_MODELS, strict=True
):
    with_langchain = partial(request_with_langchain, api=api)
    with_agent = partial(request_with_pydantic_ai, model=agent_model)
    with_litellm = partial(request_with_litellm, model=litellm_model)
    TEXT_CLIENTS |= {
        f"langchain-{api}": with_langchain,
        f"pydantic-ai-{api}": partial(with_agent, output="text"),
        f"litellm-{api}": with_litellm,
    }
    STRUCTURED_CLIENTS |= {
        f"langchain-{api}-schema": partial(with_langchain, method="json_schema"),
        f"langchain-{api}-tools": partial(with_langchain, method="function_calling"),
        f"pydantic-ai-{api}-schema": partial(with_agent, output="native"),
        f"pydantic-ai-{api}-tools": with_agent,
        f"litellm-{api}-schema": partial(with_litellm, response_format=Triage),
        f"litellm-{api}-tools": partial(with_litellm, tools=_LITELLM_TOOLS),
    }

"""pydantic-ai as a runner: create_agent(runner=pydantic_ai, model="openai-chat:gpt-6.2-sol", tools=[...])."""

from collections.abc import AsyncGenerator
from typing import Any

from pydantic_ai import Agent, AgentRunResultEvent, PartDeltaEvent, PartStartEvent, Tool
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, TextPartDelta, UserPromptPart

from oarlock.runners import Capabilities, RunContext, call_tool, plain, runner_from_stream

CAN = Capabilities(options=["model", "system_prompt", "tools"], permissions=True, runs_tools=True)


@runner_from_stream(capabilities=CAN)
async def pydantic_ai(ctx: RunContext) -> AsyncGenerator[str | plain.Usage, None]:
    def bridged(name: str) -> Tool:
        spec = ctx.tools[name].spec

        async def call(**input: Any) -> str:
            return (await call_tool(ctx, spec.name, input)).text

        return Tool.from_schema(call, spec.name, spec.description, spec.input_schema)

    tools = [bridged(name) for name in ctx.tools]
    agent = Agent(ctx.options["model"], instructions=ctx.system_prompt or None, tools=tools)
    history = [
        ModelResponse([TextPart(m.text)]) if m.role == "assistant" else ModelRequest([UserPromptPart(m.text)])
        for m in ctx.history
        if m.text
    ]
    async with agent, agent.run_stream_events(ctx.message, message_history=history) as events:
        async for event in events:
            match event:
                case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(text)):
                    yield text
                case AgentRunResultEvent(result):
                    yield plain.Usage(result.usage.input_tokens, result.usage.output_tokens)

"""The OpenAI Agents SDK as a runner: create_agent(runner=openai_agents, model="gpt-6.2-sol", tools=[...])."""

import json
from collections.abc import AsyncGenerator

from agents import Agent, FunctionTool, OpenAIProvider, RunConfig, Runner, TResponseInputItem
from agents.tool_context import ToolContext
from openai import AsyncOpenAI

from oarlock.runners import Capabilities, RunContext, call_tool, plain, runner_from_stream

CAN = Capabilities(options=["model", "system_prompt", "tools"], permissions=True, runs_tools=True)


@runner_from_stream(capabilities=CAN)
async def openai_agents(ctx: RunContext) -> AsyncGenerator[str | plain.Usage, None]:
    async def call(context: ToolContext, arguments: str) -> str:
        return (await call_tool(ctx, context.tool_name, json.loads(arguments), call_id=context.tool_call_id)).text

    specs = [tool.spec for tool in ctx.tools.values()]
    tools = [FunctionTool(s.name, s.description, s.input_schema, call, strict_json_schema=False) for s in specs]
    agent = Agent("agent", instructions=ctx.system_prompt or None, model=ctx.options.get("model"), tools=[*tools])
    history: list[TResponseInputItem] = [
        {"role": "assistant" if m.role == "assistant" else "user", "content": m.text} for m in ctx.history if m.text
    ]
    async with AsyncOpenAI() as client:
        config = RunConfig(model_provider=OpenAIProvider(openai_client=client), tracing_disabled=True)
        run = Runner.run_streamed(agent, [*history, {"role": "user", "content": ctx.message}], run_config=config)
        try:
            async for event in run.stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    yield event.data.delta
        finally:
            run.cancel()
    yield plain.Usage(run.context_wrapper.usage.input_tokens, run.context_wrapper.usage.output_tokens)

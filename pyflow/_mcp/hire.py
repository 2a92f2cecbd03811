"""One turn of a conversation with an agent, for a client of `pyflow mcp`."""

from typing import Any

from pyflow import session


async def main(
    prompt: str,
    options: dict[str, Any],
    schema: dict[str, Any] | None = None,
    conversation: str | None = None,
) -> Any:
    async with session(conversation, **options) as agent:
        return await agent.send(prompt, schema=schema)

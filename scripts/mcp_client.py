#!/usr/bin/env python3
"""Has the official Python MCP client drive `stell serve` through an edit, a run and an undo.

Usage: scripts/mcp_client.py. It installs the client under target/, and works in a scratch home.
"""

import asyncio
from importlib import import_module
from pathlib import Path

from scratch import STELL, main_with


async def drive(home: Path) -> None:
    mcp = import_module("mcp")
    script, env = home / "app/greet.sh", {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    script.write_text("echo hello\n")
    server = mcp.StdioServerParameters(command=STELL, args=["serve"], env=env, cwd=home / "app")
    async with mcp.Client(server) as client:

        async def call(tool: str, expected: str, **arguments: str) -> None:
            text = (await client.call_tool(tool, arguments)).content[0].text
            print(f"{tool}: {text.strip()}")
            if expected not in text:
                raise SystemExit(f"expected {expected!r}")

        print("tools:", *(tool.name for tool in (await client.list_tools()).tools))
        await call("edit_file", "changed greet.sh", path="greet.sh", old="hello", new="goodbye")
        await call("run", "goodbye", command="sh greet.sh")
        await call("diff", "+echo goodbye")
        await call("read_file", "schema gate", path="greet.sh", extra="field")
        edited = script.read_text()
        await call("undo", "1 file changed")
    if (edited, script.read_text()) != ("echo goodbye\n", "echo hello\n"):
        raise SystemExit("the file did not follow the calls")


if __name__ == "__main__":
    main_with("mcp", lambda home: asyncio.run(drive(home)))

"""The tools on the official SDK's server, over stdio or over HTTP behind the service's guard."""

import inspect
import socket
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from starlette.types import ASGIApp

from connectionmind.errors import ConnectionMindError, UnknownIdError
from connectionmind.recommender import Recommender
from connectionmind.serving.access import Tokens
from connectionmind.serving.assistant.replies import NOTICE, ToolReply
from connectionmind.serving.assistant.tools import Tools
from connectionmind.serving.guard import Guard
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.server import SECONDS_TO_FINISH, address_of
from connectionmind.support.progress import log

INSTRUCTIONS = (
    "These tools read a recommender's graph of users, items and their labels. "
    f"Call schema first. {NOTICE}"
)
READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)


def create_server(keeper: Keeper, is_operator: bool) -> MCPServer:
    server = MCPServer(
        "ConnectionMind",
        instructions=INSTRUCTIONS,
        version=version("connectionmind"),
        log_level=None,
    )
    tools = Tools(keeper, is_operator)
    methods = (
        tools.schema,
        tools.search,
        tools.neighbours,
        tools.match,
        tools.recommend,
        tools.similar,
        tools.explain,
    )
    for method in methods:
        tool = _as_tool(method, is_operator)
        server.add_tool(tool, description=inspect.getdoc(method), annotations=READ_ONLY)
    return server


def create_http_app(keeper: Keeper, is_operator: bool, tokens: Tokens) -> ASGIApp:
    # The guard checks hosts and origins in place of the SDK. With a token it allows those of a
    # proxy, which the SDK's check would refuse.
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    server = create_server(keeper, is_operator)
    app = server.streamable_http_app(
        json_response=True, stateless_http=True, transport_security=unchecked
    )
    return Guard(app, tokens)


def run_over_stdio(model: Recommender, is_operator: bool) -> None:
    keeper = Keeper(model)
    keeper.watch(refresh_seconds=0)
    create_server(keeper, is_operator).run("stdio")


def run_over_http(
    model: Recommender, is_operator: bool, listener: socket.socket, tokens: Tokens
) -> None:
    keeper = Keeper(model)
    keeper.watch(refresh_seconds=0)
    app = create_http_app(keeper, is_operator, tokens)
    log.info("Serving at %s/mcp", address_of(listener))
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SECONDS_TO_FINISH)
    uvicorn.Server(config).run([listener])


def _as_tool(method: Callable[..., ToolReply], is_operator: bool) -> Callable[..., CallToolResult]:
    """The method, made to write its own result.

    The SDK would indent a reply and keep its empty keys, and would hide the message of an error.
    """

    @wraps(method)
    def tool(**arguments: object) -> CallToolResult:
        try:
            reply = method(**arguments)
        except ConnectionMindError as error:
            if isinstance(error, UnknownIdError) and not is_operator:
                raise ToolError(error.cause) from error  # its suggestions may name other users
            raise ToolError(str(error)) from error
        text = TextContent(type="text", text=reply.model_dump_json(exclude_none=True))
        structured = reply.model_dump(exclude_none=True)
        return CallToolResult(content=[text], structured_content=structured)

    # The SDK takes the schemas of a tool's arguments and of its result from its signature.
    returned = Annotated[CallToolResult, ToolReply]
    vars(tool)["__signature__"] = inspect.signature(method).replace(return_annotation=returned)
    tool.__annotations__ = method.__annotations__ | {"return": returned}
    return tool

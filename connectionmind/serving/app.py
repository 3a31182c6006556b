"""The service, put together."""

from __future__ import annotations

import json
import mimetypes
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST

from connectionmind.errors import ConflictError, ConnectionMindError, ModelError, UnknownIdError
from connectionmind.recommender import Recommender
from connectionmind.serving.access import Tokens, check_parameters
from connectionmind.serving.browsing import browsing_routes
from connectionmind.serving.guard import Guard
from connectionmind.serving.health import Health
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.metrics import Metrics
from connectionmind.serving.reads import read_routes
from connectionmind.serving.writes import write_routes

if TYPE_CHECKING:
    from connectionmind.tasks.plans.planner import Planner

PAGE = Path(__file__).with_name("page")
PAGE_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
ERROR_STATUSES = {UnknownIdError: 404, ConflictError: 409, ModelError: 503}
"""Any other of the package's errors is a 422."""
MOST_CAUSES_SHOWN = 10


def create_app(model: Recommender | Keeper | Planner, tokens: Tokens | None = None) -> FastAPI:
    # FastAPI's own documentation pages load scripts from other hosts; /openapi.json stays.
    app = FastAPI(
        title="ConnectionMind",
        version=version("connectionmind"),
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(check_parameters)],
    )
    served = Keeper(model) if isinstance(model, Recommender) else model
    metrics = Metrics(served if isinstance(served, Keeper) else None)
    app.add_middleware(Guard, tokens=tokens or Tokens())
    if isinstance(served, Keeper):
        add_model_routes(app, served, metrics)
    else:
        add_planner_routes(app, served)

    @app.get("/metrics", tags=["operate"])
    def prometheus_metrics() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    add_error_handlers(app, metrics)
    return app


def add_model_routes(app: FastAPI, keeper: Keeper, metrics: Metrics) -> None:
    health = Health(keeper)
    app.include_router(read_routes(keeper, metrics), prefix="/api")
    app.include_router(browsing_routes(keeper), prefix="/api")
    app.include_router(write_routes(keeper, metrics, health), prefix="/api")
    add_page(app)
    add_health(app, keeper, health)


def add_planner_routes(app: FastAPI, planner: Planner) -> None:
    # Imported only now, since it brings in torch.
    from connectionmind.serving.planning import planner_routes

    app.include_router(planner_routes(planner), prefix="/api")
    app.add_api_route("/health", lambda: {"status": "ok"}, methods=["GET"], tags=["operate"])


def add_error_handlers(app: FastAPI, metrics: Metrics) -> None:
    @app.exception_handler(ConnectionMindError)
    async def refuse(request: Request, error: ConnectionMindError) -> JSONResponse:
        status = _status_of(error)
        metrics.errors.labels(status).inc()
        if not isinstance(error, UnknownIdError):
            return JSONResponse({"detail": str(error)}, status)
        # Suggestions may name other users, so they stay out of the text that a back end might
        # pass on.
        refusal: dict[str, object] = {"detail": error.cause}
        if request.state.role == "operator":
            # Finding them compares the name with every node's, which would block the event loop.
            suggestions = await run_in_threadpool(lambda: error.suggestions)
            if suggestions:
                refusal["suggestions"] = [suggestion._asdict() for suggestion in suggestions]
        return JSONResponse(refusal, status)

    @app.exception_handler(RequestValidationError)
    async def refuse_invalid(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's own reply echoes the input, which may be a megabyte long, or a NaN that JSON
        # cannot hold.
        causes = [
            {"loc": cause["loc"], "msg": cause["msg"], "type": cause["type"]}
            for cause in error.errors()[:MOST_CAUSES_SHOWN]
        ]
        return Response(json.dumps({"detail": causes}), 422, media_type="application/json")


def _status_of(error: ConnectionMindError) -> int:
    for kind, status in ERROR_STATUSES.items():
        if isinstance(error, kind):
            return status
    return 422


def add_health(app: FastAPI, keeper: Keeper, health: Health) -> None:
    # Anyone may ask this without a token. Its trial writes therefore share one thread of their
    # own, and cannot use up the threads that answer.
    one_at_a_time = CapacityLimiter(1)

    @app.get("/health", tags=["operate"])
    async def check_health(response: Response) -> dict[str, str | int | bool]:
        """A 503 while writes fail."""
        status = await to_thread.run_sync(health.status, limiter=one_at_a_time)
        response.status_code = 503 if status == "writes fail" else 200
        model = keeper.model
        return {
            "status": status,
            "model_version": model.model_version,
            "model_trained": model.model.trained,
            "model_age_seconds": model.model.age,
            "is_newest": not keeper.refusal,
        }


def add_page(app: FastAPI) -> None:
    # Windows takes the types from its registry, where .js is often text/plain. Browsers would
    # then block the scripts.
    for suffix, media_type in PAGE_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/page", StaticFiles(directory=PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

"""Requests, with their limits, and responses.

The classes' docstrings and the fields' descriptions are published in /openapi.json.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from connectionmind.answers.browsing import Node
from connectionmind.answers.matches import Order
from connectionmind.answers.options import LONGEST_QUERY, MOST_EXPANSIONS, MOST_SKIPPED
from connectionmind.answers.replay import Decision
from connectionmind.answers.router import Route
from connectionmind.answers.shelves import MOST_SHELVES
from connectionmind.graphs.changes import Id

MAX_K = 200
MAX_BATCH = 100
MAX_IDS = 10_000
MAX_CHANGES = 1000
MAX_SWITCHED_OFF = 200

View = Annotated[
    Literal["end_user", "reasons", "operator"],
    Field(
        description="`end_user` has paths without strangers, `reasons` has no paths, "
        "and `operator` has them whole."
    ),
]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]
Without = Annotated[
    list[str],
    Field(
        max_length=MAX_SWITCHED_OFF,
        description='Nodes ("user:275") or relations to answer without.',
    ),
]
Time = Annotated[Id, Field(examples=["2024-05-17T18:30"])]
K = Annotated[int, Field(ge=1, le=MAX_K)]
Offset = Annotated[int, Field(ge=0, le=10**7)]
Budget = Annotated[
    int | None, Field(ge=1, le=MOST_EXPANSIONS, description="The lists that the walk may read.")
]
AtMost20 = Field(max_length=20)
Texts = Annotated[list[Id], AtMost20]
ItemList = Annotated[list[Id], Field(max_length=MAX_K)]
Share = Annotated[float, Field(ge=0, le=1)]
Value = str | int | float | bool
Values = Annotated[list[Value], Field(max_length=MAX_IDS)]
Range = dict[str, float | None]
Where = Annotated[dict[Id, Value | Values | Range], AtMost20]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Listing(_Request):
    k: K = 10
    view: View = "end_user"
    exclude: Ids = []
    only: Ids | None = None
    where: Where | Texts = Field([], examples=[{"brand": ["OPI", "Essie"], "price": {"max": 20}}])
    cap: Annotated[dict[Id, int], AtMost20] | Texts = Field([], examples=[{"brand": 2}])
    offset: Annotated[
        int, Field(ge=0, le=MOST_SKIPPED, description="The items that earlier pages have shown.")
    ] = 0

    def options(self) -> dict[str, Any]:
        """The fields that go to the model by keyword, where they differ from their defaults."""
        others = {"view", "user", "users", "history", "item", "format"}
        return self.model_dump(exclude=others, exclude_defaults=True)


# A query string cannot hold an object, so a GET request takes only the text form of an option.
class _ByLink(_Request):
    where: Texts = Field([], examples=[["brand=OPI|Essie", "price=..20"]])
    cap: Texts = Field([], examples=[["brand=2"]])


class _InContext(_Request):
    viewing: Id | None = Field(None, description="The item on the user's screen.")
    related: bool = Field(
        False, description="New items like the viewed one, and not where the user goes next."
    )
    at: Time | None = Field(None, description="When they are viewing it.")
    query: Annotated[str, Field(max_length=LONGEST_QUERY)] | None = Field(
        None, description="What the user typed."
    )


class _Arranged(Listing, _InContext):
    repeats: bool = False
    diversity: Share = Field(
        0, description="How far an item is moved down for being like one above it."
    )
    new_share: Share = Field(
        0, description="The share of the places that go to items which few have tried."
    )
    pin: ItemList | Annotated[dict[Id, int], Field(max_length=MAX_K)] = Field(
        [], description="Items for the first places, or each with its place."
    )
    boost: Annotated[dict[Id, float], Field(max_length=MAX_K)] | ItemList = Field(
        [], examples=[{"film-9": 2}]
    )


class RoutedListing(_Arranged):
    route: Route = "auto"
    budget: Budget = None


class ForUser(RoutedListing):
    user: Id
    without: Without = []
    allow_unknown: bool = Field(
        False, description="An unknown user gets trending items, and no 404."
    )


class ForUserByLink(_ByLink, ForUser):  # type: ignore[misc]
    pin: ItemList = []
    boost: ItemList = Field([], examples=[["film-9=2"]])


# A shelf must have no field that the end users' token may not set, because `check_parameters`
# looks only at a request's top-level keys.
class Shelf(_Arranged):
    """The options of one list."""

    view: None = None  # type: ignore[assignment]


class ForShelves(_Request):
    user: Id
    shelves: Annotated[
        dict[Id, Shelf],
        Field(min_length=1, max_length=MOST_SHELVES, description="By name, in order."),
    ]
    view: View = "end_user"
    route: Route = "auto"
    exclude: Ids = Field([], description="From every shelf.")
    allow_unknown: bool = False


class ForUsers(RoutedListing):
    users: Annotated[list[Id], Field(max_length=MAX_BATCH)]


class ForHistory(RoutedListing):
    history: Ids


class ForItem(Listing):
    item: Id


class ForItemByLink(_ByLink, ForItem):  # type: ignore[misc]
    pass


class Why(ForUserByLink):
    item: Id
    since: Id | None = Field(
        None, description='A time, or "previous" for the model before the last training.'
    )


class Export(Why):
    format: Literal["html", "graphml"] = "html"


class ForReplay(ForUserByLink):
    route: Route = "policy"
    view: Literal["operator"] = "operator"


class Pattern(_Request):
    start: str = Field(examples=["user:8", "user:*"])
    pattern: Id = Field(examples=["friend > interacted and tag:rock > tagged and not interacted"])
    end: str | None = Field(None, examples=["tag:jazz"])
    as_of: Time | None = None
    limit: K = 20
    offset: Offset = 0
    order: Order = "count"


class Outing(_Request):
    user: Id
    at: Time | None = Field(None, description="On the log's clock; by default now.")
    near: Id | None = Field(
        None, description="The venue to start from; by default the user's last."
    )
    view: View = "end_user"


class Between(_Request):
    source: str = Field(examples=["user:8"])
    target: str = Field(examples=["item:52"])
    limit: K = 10
    relation: Annotated[list[str], Field(max_length=MAX_SWITCHED_OFF)] | None = None


class HopOut(BaseModel):
    source: str
    relation: str
    target: str
    weight: float | None = None
    time: str | None = None
    reversed: bool = Field(False, description="A directed relation, walked against its record.")


class Titled(BaseModel):
    titles: dict[str, str] = Field(description="Of the nodes that this response names.")


class ItemOut(BaseModel):
    item: str
    title: str | None
    score: float
    reason: str
    paths: list[list[HopOut]]
    path_shares: list[float]
    ranked_by: str
    named: list[str] = Field(description="The nodes that the reason speaks of.")
    matches: bool | None = Field(None, description="For a query: a match, or only a suggestion.")
    category: str | None = None
    km: float | None = Field(None, description="From the viewed item.")


class AnswerOut(BaseModel):
    id: str = Field(description="Impressions and clicks are posted with it.")
    user: str | None
    route: Literal["policy", "student", "viewing", "related", "query", "similar", "trending"]
    fallback: str | None = Field(
        None, description="Why the student answered in the policy's place."
    )
    note: str | None = Field(
        None, description="What a reader must know first, such as that nothing matches."
    )
    unknown: list[str] = Field(
        [], description="The ids of the request that the model does not know."
    )
    model_version: str
    model_trained: str
    actions: int = Field(0, description="That the policy wrote.")
    bad_actions: int = Field(0, description="Those of them in whose place the student chose.")
    items: list[ItemOut]


class TimedAnswerOut(AnswerOut, Titled):
    milliseconds: float


class ExplanationOut(Titled):
    user: str
    item: str
    title: str | None
    route: str
    rank: int | None
    is_listed: bool
    verdict: str
    standing: str
    reason: str
    paths: list[list[HopOut]]
    path_shares: list[float]
    unused_paths: list[list[HopOut]] = Field(
        description="True connections on which the answer does not rest."
    )
    fallback: str | None
    rank_by_evidence: int | None
    asked: dict[str, Any]
    change: str | None = Field(
        description="With `since`: how its rank has changed, and what else has."
    )
    earlier: "ExplanationOut | None"


class StopOut(BaseModel):
    category: str
    time: str
    origin: str
    km: float = Field(description="From the stop before it.")
    venue: ItemOut
    latitude: float
    longitude: float


class ItineraryOut(Titled):
    user: str
    at: str
    here: str
    latitude: float
    longitude: float
    steps: list[StopOut]
    repair: str | None = Field(
        description="What was wrong with the model's own plan, if the guard had to mend it."
    )


class ItemReasonOut(BaseModel):
    """The view `reasons` keeps the fields of this class and of the next four, and no others."""

    item: str
    title: str | None
    reason: str
    matches: bool | None = Field(None, description="For a query: a match, or only a suggestion.")


class AnswerReasonsOut(BaseModel):
    id: str
    user: str | None
    note: str | None = None
    unknown: list[str] = []
    model_version: str
    items: list[ItemReasonOut]


class ExplanationReasonOut(BaseModel):
    user: str
    item: str
    title: str | None
    rank: int | None
    reason: str


class StopReasonOut(BaseModel):
    category: str
    time: str
    venue: ItemReasonOut


class ItineraryReasonsOut(BaseModel):
    user: str
    at: str
    steps: list[StopReasonOut]


class PathsOut(Titled):
    paths: list[list[HopOut]]


class ReplayOut(Titled):
    hops: list[list[Decision]]
    route: str
    fallback: str | None
    is_served: bool = Field(
        description="Whether the user is given this list: by its model, budget and what-if."
    )
    leading: list[list[str]] = Field(description="The top items after each round.")
    turns: list[dict[str, str | None]] = Field(
        description="Each prompt, reply and fault of a policy that writes."
    )


class MatchOut(BaseModel):
    node: Node
    count: int
    weight: float | None
    paths: list[list[HopOut]]


class MatchesOut(Titled):
    matches: list[MatchOut]
    nodes: int
    paths: int
    is_complete: bool = Field(
        description="False if the search was cut off, so that the counts are lower bounds."
    )
    note: str | None = Field(description="Why the pattern, or a part of it, matches nothing.")
    hidden: int


class ModelOut(BaseModel):
    stages: list[str]
    budget: int
    relations: list[str]
    filters: list[str]
    has_dates: bool
    has_previous: bool = Field(
        description="Whether its folder holds the model before the last training."
    )


class LinkOut(BaseModel):
    source: str
    step: str
    target: str
    edges: int | None


class OverviewOut(BaseModel):
    nodes: dict[str, int] = Field(description="How many there are of each type.")
    links: list[LinkOut] = Field(description="Which relation leads from which type to which.")
    trained: str
    policy_share: float


class NeighboursOut(Titled):
    node: Node
    edges: list[HopOut]
    more: list[str] = Field(
        description="The relations that have more edges than these; ~ marks a reversed one."
    )
    relations: list[str] = Field(description="All that the graph has edges of.")


class Stored(BaseModel):
    stored: int
    duplicates: int = Field(description="Retries of changes that were already stored.")
    skipped: list[int] = Field(
        default=[],
        description="The places, from 0, of those left out because they name what was removed.",
    )

"""The tools. Their docstrings and their arguments' descriptions are what an assistant reads."""

from typing import Annotated, Any

from pydantic import Field

from connectionmind.answers.browsing import Node, node_at, titles_on
from connectionmind.answers.matches import Match, Order
from connectionmind.answers.results import Answer
from connectionmind.errors import OptionError
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.overview import links
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Relation
from connectionmind.recommender import Recommender
from connectionmind.serving.assistant.replies import (
    ToolReply,
    as_data,
    node_entry,
    non_empty,
    page,
    path_lines,
)
from connectionmind.serving.assistant.schema import schema_of
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.schemas import MAX_K

MOST_RESULTS = 50
MOST_SUGGESTIONS = 5
EDGES_OF_EACH_RELATION = 5

Text = Annotated[str, Field(max_length=500)]
Name = Annotated[
    Text,
    Field(
        description='A node, as its type and id: "user:8", "item:52" or "tag:hard rock"; '
        'or "item:TITLE".'
    ),
]
User = Annotated[Text, Field(description='A user\'s id, as "user:8" or "8".')]
Item = Annotated[
    Text, Field(description='An item\'s id, as "item:52" or "52", or its whole title.')
]
Limit = Annotated[int, Field(ge=1, le=MOST_RESULTS)]
Offset = Annotated[int, Field(ge=0, le=10**7, description="How many results to skip.")]
Texts = Annotated[list[Text] | None, Field(max_length=100)]
Where = Annotated[
    Texts, Field(description='Filters that the schema lists, as ["tag=rock|pop", "price=..20"].')
]
Cap = Annotated[
    Texts, Field(description='At most so many items with any one value, as ["category=2"].')
]
Exclude = Annotated[Texts, Field(description="Items to leave out.")]
Without = Annotated[
    Texts,
    Field(
        description='A what-if: answer as if these nodes ("item:52") '
        'or relations ("friend") were gone.'
    ),
]
WithPaths = Annotated[bool, Field(description="Also give each result's strongest paths.")]
PatternStart = Annotated[
    Text, Field(description='A node such as "user:8", or every node of a type, as "user:*".')
]
AsOf = Annotated[Text | None, Field(description="In the graph as it stood before this date.")]
MatchOrder = Annotated[
    Order, Field(description="By the number of paths, or by their last hops' summed weight.")
]
WithRepeats = Annotated[bool, Field(description="Allow items that the user already has.")]
ListOffset = Annotated[int, Field(ge=0, le=MAX_K)]
ListLength = Annotated[int, Field(ge=1, le=MAX_K, description="The length of the list.")]
Since = Annotated[
    Text | None, Field(description='A date, or "previous" for the last model: why it rose or fell.')
]


class Tools:
    def __init__(self, keeper: Keeper, is_operator: bool) -> None:
        self._keeper = keeper
        self._is_operator = is_operator

    def schema(self) -> ToolReply:
        """Call this first.

        It gives the types of node, their counts, the relations, filters and example patterns.
        """
        return ToolReply(about=schema_of(self._keeper.model, self._is_operator))

    def search(
        self, text: Text, node_type: Text | None = None, limit: Limit = 10, offset: Offset = 0
    ) -> ToolReply:
        """Find nodes by the words of their title or id.

        With empty text, it gives the best connected of a type. A result's degree is an item's
        number of users, a user's number of items, or any other node's number of edges.
        """
        model = self._keeper.model
        if node_type and node_type not in model.graph.types:
            raise OptionError(
                f"unknown type {node_type!r}: the graph has {', '.join(model.graph.types)}"
            )
        found = model.search(text, node_type, limit, offset, end_user=not self._is_operator)
        results = [node_entry(node, degree=node.degree) for node in found or found.suggestions]
        note = "Nothing matches. These nodes are spelt alike." if found.suggestions else None
        if node_type == "user" and not self._is_operator:
            note = "Users cannot be searched in this view. Give a user's id to the other tools."
        return page(results, offset, found.total, note)

    def neighbours(
        self, node: Name, relation: Text | None = None, limit: Limit = 10, offset: Offset = 0
    ) -> ToolReply:
        """A node's edges of one relation, heaviest first, with their total.

        Without a relation, a few of each.
        """
        model = self._keeper.model
        name = self._node(model, node)
        if relation:
            return self.match(name, relation, order="weight", limit=limit, offset=offset)
        node_type = name.partition(":")[0]
        steps = [link.step for link in links(model.graph) if link.source == node_type]
        groups = []
        for step in dict.fromkeys(steps):
            found = model.match(
                name,
                [step],
                limit=EDGES_OF_EACH_RELATION,
                order="weight",
                end_user=not self._is_operator,
            )
            if found.nodes:
                heaviest = [_match_entry(model, match, with_paths=False) for match in found.matches]
                groups.append(non_empty(relation=step, total=found.nodes, heaviest=heaviest))
        return ToolReply(about=self._described(model, name), results=groups)

    def match(
        self,
        start: PatternStart,
        pattern: Text,
        as_of: AsOf = None,
        order: MatchOrder = "count",
        with_paths: WithPaths = False,
        limit: Limit = 10,
        offset: Offset = 0,
    ) -> ToolReply:
        """Count and rank the nodes that a pattern of relations leads to.

        `total` is how many different nodes it finds.

        A pattern is up to 5 relations in order, as "friend > interacted". No path passes a node
        twice. ~ goes against a directed relation, and gave_tag="jazz" leads from a user to the
        items that they tagged so. "and" keeps the results that another part leads to as well, and
        "and not" those that it does not. A part begins at the start, or at a node of its own:
        'friend > interacted and tag:"rock" > tagged and not interacted'. "at least 3" after a part
        asks for three of its paths. A pattern that begins with "not" finds the start nodes that
        have no such path. Each result's count is the number of the first part's paths that lead to
        it, and its weight is the sum over those paths' last hops. The start may be a title; a node
        within a pattern needs its id.
        """
        model = self._keeper.model
        if not start.endswith(":*"):
            start = self._node(model, start)
        found = model.match(
            start,
            pattern,
            as_of=as_of,
            limit=limit,
            offset=offset,
            order=order,
            end_user=not self._is_operator,
        )
        notes = [found.note]
        if not found.is_complete:
            notes.append("The search was cut off, so the counts are lower bounds.")
        if found.hidden:
            notes.append(
                f"{found.hidden} of the results are other users, who are not shown in this view."
            )
        elif not self._is_operator:
            notes.append("This view leaves out whatever rests on a single other person.")
        note = " ".join(filter(None, notes)) or None
        results = [_match_entry(model, match, with_paths) for match in found.matches]
        # The pages end with the last result that may be shown, but the total counts them all.
        reply = page(results, offset, found.nodes - found.hidden, note)
        reply.total = found.nodes
        return reply

    def recommend(
        self,
        user: User,
        where: Where = None,
        cap: Cap = None,
        exclude: Exclude = None,
        without: Without = None,
        repeats: WithRepeats = False,
        with_paths: WithPaths = False,
        limit: Limit = 10,
        offset: ListOffset = 0,
    ) -> ToolReply:
        """The model's ranked items for a user, each with its reason."""
        model = self._keeper.model
        own_id = _own_id(model, "user", user)
        options = self._options(model, own_id, where, cap, exclude, without)
        answer = model.recommend(own_id, limit, offset=offset, repeats=repeats, **options)
        return self._listed(answer, limit, offset, with_paths)

    def similar(
        self,
        item: Item,
        where: Where = None,
        with_paths: WithPaths = False,
        limit: Limit = 10,
        offset: ListOffset = 0,
    ) -> ToolReply:
        """The items most like one, for no user, each with its reason."""
        model = self._keeper.model
        answer = model.similar(self._item(model, item), limit, offset=offset, where=where or ())
        return self._listed(answer, limit, offset, with_paths)

    def explain(
        self,
        user: User,
        item: Item,
        k: ListLength = 10,
        where: Where = None,
        cap: Cap = None,
        exclude: Exclude = None,
        without: Without = None,
        repeats: bool = False,
        since: Since = None,
    ) -> ToolReply:
        """Whether any item is in a user's list, its rank, why or why not, and any option that
        would bring it in."""
        model = self._keeper.model
        own_id = _own_id(model, "user", user)
        options = self._options(model, own_id, where, cap, exclude, without)
        item_id = self._item(model, item)
        told = model.explain(own_id, item_id, k=k, since=since, repeats=repeats, **options)
        if not self._is_operator:
            told = told.for_end_user()
        about = non_empty(
            node=f"item:{told.item}",
            title=as_data(told.title),
            is_listed=told.is_listed,
            rank=told.rank,
            standing=told.standing,
            change=told.change,
            reason=told.reason if told.is_listed or told.paths else None,
            evidence=path_lines(told.paths, told.titles),
            connections_that_were_not_used=path_lines(told.unused_paths, told.titles),
        )
        return ToolReply(about=about)

    def _listed(self, answer: Answer, limit: int, offset: int, with_paths: bool) -> ToolReply:
        if not self._is_operator:
            answer = answer.for_end_user()
        results = [
            non_empty(
                rank=rank,
                node=f"item:{entry.item}",
                title=as_data(entry.title),
                reason=entry.reason,
                paths=path_lines(entry.paths, entry.titles) if with_paths else None,
            )
            for rank, entry in enumerate(answer, offset + 1)
        ]
        has_more = len(results) == limit and offset + limit <= MAX_K
        next_offset = offset + limit if has_more else None
        return ToolReply(results=results, note=answer.note, next_offset=next_offset)

    def _options(
        self,
        model: Recommender,
        user: str,
        where: Texts,
        cap: Texts,
        exclude: Texts,
        without: Texts,
    ) -> dict[str, Any]:
        relations = model.graph.relations
        parts = [part if part in relations else self._node(model, part) for part in without or ()]
        if not self._is_operator:
            _check_only_friends(model.graph, user, parts)
        excluded = [self._item(model, item) for item in exclude or ()]
        return {"where": where or (), "cap": cap or (), "exclude": excluded, "without": parts}

    def _item(self, model: Recommender, typed: str) -> str:
        """The id of the item that the assistant means."""
        own_id = _own_id(model, "item", typed)
        return self._node(model, f"item:{own_id}").removeprefix("item:")

    def _node(self, model: Recommender, typed: str) -> str:
        """The name of the node that is meant. A title will do, if one node alone has it."""
        if typed in model.graph.nodes:
            return typed
        node_type, colon, text = typed.partition(":")
        if not colon or node_type not in model.graph.types:
            node_type = ""
            text = typed
        text = text.strip('"')
        found = model.search(text, node_type, MOST_RESULTS, end_user=not self._is_operator)
        exact = [node for node in found if _is_called(node, text)]
        if len(exact) == 1:
            return exact[0].name

        meant = exact or (found or found.suggestions)[:MOST_SUGGESTIONS]
        close = " or ".join(
            f"{node.name} “{as_data(node.title)}”" if node.title else node.name for node in meant
        )
        cause = f"{typed!r} names several nodes" if exact else f"no node is named {typed!r}"
        raise OptionError(f"{cause}. Did you mean {close}?" if close else f"{cause}; try search")

    def _described(self, model: Recommender, name: str) -> dict[str, Any]:
        """Of a private venue, an end user gets only the name that they gave."""
        graph = model.graph
        node = graph.nodes.number(name)
        if not self._is_operator:
            (is_private,) = off_limits(graph, graph.nodes.visitor, graph.checked([node]))
            if is_private:
                return {"node": name}
        return node_entry(node_at(graph, node))


def _match_entry(model: Recommender, match: Match, with_paths: bool) -> dict[str, Any]:
    is_one_edge = match.count == 1 and len(match.paths) == 1 and len(match.paths[0]) == 1
    paths = None
    if with_paths:
        paths = path_lines(match.paths, titles_on(model.graph, match.paths))
    return node_entry(
        match.node,
        count=match.count if match.paths else None,
        weight=match.weight,
        time=match.paths[0][0].time if is_one_edge else None,
        paths=paths,
    )


def _check_only_friends(graph: Graph, user: str, switched_off: list[str]) -> None:
    """How an answer changes without a user tells what that user likes."""
    node = graph.nodes.number(f"user:{user}")
    friends = graph.neighbours(graph.checked([node]), Relation.FRIEND)[1]
    names = {graph.nodes.names[friend] for friend in friends.tolist()}
    if any(part.startswith("user:") and part not in names for part in switched_off):
        raise OptionError("in this view a what-if can switch off no user but a friend")


def _is_called(node: Node, text: str) -> bool:
    """Whether the text is its whole title or its whole id, in any case."""
    title = node.title or ""
    own_id = node.name.partition(":")[2]
    return text.casefold() in (title.casefold(), own_id.casefold())


def _own_id(model: Recommender, node_type: str, typed: str) -> str:
    """8 for "user:8", unless some user's id really is "user:8"."""
    if f"{node_type}:{typed}" in model.graph.nodes:
        return typed
    return typed.removeprefix(f"{node_type}:")

"""The tools. Their docstrings and their arguments' descriptions are what an assistant reads."""

from typing import Annotated, Any

from pydantic import Field

from connectionmind.answers.browsing import node_at, titles_on
from connectionmind.answers.matches import Match, Order
from connectionmind.answers.results import Answer
from connectionmind.errors import OptionError
from connectionmind.graphs.overview import links
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Relation
from connectionmind.recommender import Recommender
from connectionmind.serving.assistant.replies import (
    Reply,
    as_data,
    known,
    node_entry,
    page,
    path_lines,
)
from connectionmind.serving.assistant.schema import schema_of
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.schemas import MAX_K

MOST_RESULTS = 50
EDGES_OF_EACH_RELATION = 5

Text = Annotated[str, Field(max_length=500)]
Name = Annotated[
    Text,
    Field(
        description='A node, as its type and id: "user:8", "item:52" or "tag:hard rock"; or "item:TITLE".'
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
        description='A what-if: answer as if these nodes ("item:52") or relations ("friend") were gone.'
    ),
]
WithPaths = Annotated[bool, Field(description="Also give each result's strongest paths.")]


class Tools:
    def __init__(self, keeper: Keeper, is_operator: bool) -> None:
        self._keeper = keeper
        self._is_operator = is_operator

    def schema(self) -> Reply:
        """Call this first. It gives the types of node, their counts, the relations, filters and example patterns."""
        return Reply(about=schema_of(self._keeper.model, self._is_operator))

    def search(
        self, text: Text, node_type: Text | None = None, limit: Limit = 10, offset: Offset = 0
    ) -> Reply:
        """Find nodes by the words of their title or id. With empty text, it gives the best connected of a type.

        A result's degree is an item's number of users, a user's number of items, or any other node's number of edges.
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
        return page(results, offset, found.total, note=note)

    def neighbours(
        self, node: Name, relation: Text | None = None, limit: Limit = 10, offset: Offset = 0
    ) -> Reply:
        """A node's edges of one relation, heaviest first, with their total. Without a relation, a few of each."""
        model = self._keeper.model
        name = self._node(model, node)
        if relation:
            return self.match(name, relation, order="weight", limit=limit, offset=offset)
        node_type = name.partition(":")[0]
        groups = []
        for step in dict.fromkeys(
            link.step for link in links(model.graph) if link.source == node_type
        ):
            found = model.match(
                name,
                [step],
                limit=EDGES_OF_EACH_RELATION,
                order="weight",
                end_user=not self._is_operator,
            )
            if found.nodes:
                heaviest = [self._match_entry(model, match, False) for match in found.matches]
                groups.append(known(relation=step, total=found.nodes, heaviest=heaviest))
        return Reply(about=self._described(model, name), results=groups)

    def match(
        self,
        start: Annotated[
            Text,
            Field(description='A node such as "user:8", or every node of a type, as "user:*".'),
        ],
        pattern: Text,
        as_of: Annotated[
            Text | None, Field(description="In the graph as it stood before this date.")
        ] = None,
        order: Annotated[
            Order,
            Field(description="By the number of paths, or by their last hops' summed weight."),
        ] = "count",
        with_paths: WithPaths = False,
        limit: Limit = 10,
        offset: Offset = 0,
    ) -> Reply:
        """Count and rank the nodes that a pattern of relations leads to. `total` is how many different nodes it finds.

        A pattern is up to 5 relations in order, as "friend > interacted". No path passes a node twice.
        ~ goes against a directed relation, and gave_tag="jazz" leads from a user to the items that they tagged so.
        "and" keeps the results that another part leads to as well, and "and not" those that it does not. A part begins
        at the start, or at a node of its own: 'friend > interacted and tag:"rock" > tagged and not interacted'.
        "at least 3" after a part asks for three of its paths. A pattern that begins with "not" finds the start nodes
        that have no such path. Each result's count is the number of the first part's paths that lead to it, and its
        weight is the sum over those paths' last hops. The start may be a title; a node within a pattern needs its id.
        """
        model = self._keeper.model
        start = start if start.endswith(":*") else self._node(model, start)
        found = model.match(
            start,
            pattern,
            None,
            as_of,
            limit,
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
        reply = page(
            [self._match_entry(model, match, with_paths) for match in found.matches],
            offset,
            found.nodes - found.hidden,
            note=" ".join(filter(None, notes)) or None,
        )
        reply.total = found.nodes
        return reply

    def recommend(
        self,
        user: User,
        where: Where = None,
        cap: Cap = None,
        exclude: Exclude = None,
        without: Without = None,
        repeats: Annotated[
            bool, Field(description="Allow items that the user already has.")
        ] = False,
        with_paths: WithPaths = False,
        limit: Limit = 10,
        offset: Annotated[int, Field(ge=0, le=MAX_K)] = 0,
    ) -> Reply:
        """The model's ranked items for a user, each with its reason."""
        model = self._keeper.model
        own_id = _own_id(model, "user", user)
        options = self._options(model, own_id, where, cap, exclude, without)
        return self._listed(
            model.recommend(own_id, limit, offset=offset, repeats=repeats, **options),
            limit,
            offset,
            with_paths,
        )

    def similar(
        self,
        item: Item,
        where: Where = None,
        with_paths: WithPaths = False,
        limit: Limit = 10,
        offset: Annotated[int, Field(ge=0, le=MAX_K)] = 0,
    ) -> Reply:
        """The items most like one, for no user, each with its reason."""
        model = self._keeper.model
        answer = model.similar(self._item(model, item), limit, offset=offset, where=where or ())
        return self._listed(answer, limit, offset, with_paths)

    def explain(
        self,
        user: User,
        item: Item,
        k: Annotated[int, Field(ge=1, le=MAX_K, description="The length of the list.")] = 10,
        where: Where = None,
        cap: Cap = None,
        exclude: Exclude = None,
        without: Without = None,
        repeats: bool = False,
        since: Annotated[
            Text | None,
            Field(description='A date, or "previous" for the last model: why it rose or fell.'),
        ] = None,
    ) -> Reply:
        """Whether any item is in a user's list, its rank, why or why not, and any option that would bring it in."""
        model = self._keeper.model
        own_id = _own_id(model, "user", user)
        options = self._options(model, own_id, where, cap, exclude, without)
        told = model.explain(
            own_id, self._item(model, item), k=k, since=since, repeats=repeats, **options
        )
        told = told if self._is_operator else told.for_end_user()
        about = known(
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
        return Reply(about=about)

    def _listed(self, answer: Answer, limit: int, offset: int, with_paths: bool) -> Reply:
        answer = answer if self._is_operator else answer.for_end_user()
        results = [
            known(
                rank=rank,
                node=f"item:{entry.item}",
                title=as_data(entry.title),
                reason=entry.reason,
                paths=path_lines(entry.paths, entry.titles) if with_paths else None,
            )
            for rank, entry in enumerate(answer, offset + 1)
        ]
        has_more = len(results) == limit and offset + limit <= MAX_K
        return Reply(
            results=results, note=answer.note, next_offset=offset + limit if has_more else None
        )

    def _match_entry(self, model: Recommender, match: Match, with_paths: bool) -> dict[str, Any]:
        is_one_edge = match.count == 1 and len(match.paths) == 1 and len(match.paths[0]) == 1
        return node_entry(
            match.node,
            count=match.count if match.paths else None,
            weight=match.weight,
            time=match.paths[0][0].time if is_one_edge else None,
            paths=path_lines(match.paths, titles_on(model.graph, match.paths))
            if with_paths
            else None,
        )

    def _options(
        self,
        model: Recommender,
        user: str,
        where: Texts,
        cap: Texts,
        exclude: Texts,
        without: Texts,
    ) -> dict[str, Any]:
        graph = model.graph
        parts = [
            part if part in graph.relations else self._node(model, part) for part in without or ()
        ]
        if not self._is_operator:
            # How an answer changes without a user tells what that user likes.
            friends = graph.neighbours(
                graph.checked([graph.nodes.number(f"user:{user}")]), Relation.FRIEND
            )[1]
            names = {graph.nodes.names[friend] for friend in friends.tolist()}
            if any(part.startswith("user:") and part not in names for part in parts):
                raise OptionError("in this view a what-if can switch off no user but a friend")
        excluded = [self._item(model, item) for item in exclude or ()]
        return {"where": where or (), "cap": cap or (), "exclude": excluded, "without": parts}

    def _item(self, model: Recommender, typed: str) -> str:
        return self._node(model, f"item:{_own_id(model, 'item', typed)}").removeprefix("item:")

    def _node(self, model: Recommender, typed: str) -> str:
        """Its name. A title stands for the id, if one node alone has it."""
        if typed in model.graph.nodes:
            return typed
        node_type, colon, text = typed.partition(":")
        if not colon or node_type not in model.graph.types:
            node_type, text = "", typed
        found = model.search(
            text.strip('"'), node_type, MOST_RESULTS, end_user=not self._is_operator
        )
        wanted = text.strip('"').casefold()
        exact = [
            node.name
            for node in found
            if wanted in ((node.title or "").casefold(), node.name.partition(":")[2].casefold())
        ]
        if len(exact) == 1:
            return exact[0]
        meant = [node for node in found if node.name in exact] or (found or found.suggestions)[:5]
        close = " or ".join(
            f"{node.name} “{as_data(node.title)}”" if node.title else node.name for node in meant
        )
        cause = f"{typed!r} names several nodes" if exact else f"no node is named {typed!r}"
        raise OptionError(f"{cause}. Did you mean {close}?" if close else f"{cause}; try search")

    def _described(self, model: Recommender, name: str) -> dict[str, Any]:
        graph = model.graph
        node = graph.nodes.number(name)
        is_private = (
            not self._is_operator
            and off_limits(graph, graph.nodes.visitor, graph.checked([node]))[0]
        )
        return {"node": name} if is_private else node_entry(node_at(graph, node))


def _own_id(model: Recommender, node_type: str, typed: str) -> str:
    return (
        typed
        if f"{node_type}:{typed}" in model.graph.nodes
        else typed.removeprefix(f"{node_type}:")
    )

import math
import os
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from connectionmind import (
    Dataset,
    DeleteUser,
    Interaction,
    NewItem,
    QuerySettings,
    Recommender,
    WithdrawItem,
    read_dataset,
)
from connectionmind.answers.request import stage_of
from connectionmind.errors import ModelError
from connectionmind.evaluation.audit import Audit
from connectionmind.graphs import build_graph
from connectionmind.support.wording import Wording
from connectionmind.tasks.lists import CandidateLists, Candidates
from connectionmind.tasks.query import semantic
from connectionmind.tasks.query.candidates import FEATURES
from connectionmind.tasks.query.category_words import CategoryWords
from connectionmind.tasks.query.coverage import coverage_report, coverage_text
from connectionmind.tasks.query.encoder import MARKERS, Encoder
from connectionmind.tasks.query.fits import Fit
from connectionmind.tasks.query.ranker import BUCKETS, COSINE, HAS_VECTOR, INJECTIONS, QueryRanker
from connectionmind.tasks.query.texts import ItemTexts, query_log
from connectionmind.tasks.query.tuning import TEMPERATURE, embedding_loss
from tests.support import check_paths, pairs, write_tiny_encoder


def test_a_query_finds_its_category_with_true_paths(city_model, city):
    audit, relations = Audit(city, with_encoder=True), set()
    for query, kind in (("Theatre", "Theatre"), ("  noodle   BAR ", "Noodle bar")):
        answer = city_model.recommend("member-1", 5, query=query)
        assert answer.route == "query" and all(entry.item.startswith(kind) for entry in answer)
        assert f"“{kind}” fits your search" in answer.items[0].reason
        for entry in answer:
            relations |= check_paths(audit, "member-1", entry.item, entry.paths, searched=True)
    assert {"query", "in_category"} <= relations


def test_the_query_outweighs_the_users_taste_and_a_full_title_comes_first(city_model):
    for kind in ("Office", "Pub", "Noodle bar", "Bakery"):
        answers = [city_model.recommend(f"member-{n}", 1, query=kind) for n in range(10)]
        answers.append(city_model.recommend_for_history([], 1, query=kind))
        assert sum(answer.items[0].item.startswith(kind) for answer in answers) >= 10
    first = city_model.recommend("member-1", query="pub 32").items[0]
    assert (first.item, first.paths[0][0][1:3]) == ("Pub-3-2", ("query", "item:Pub-3-2"))


def test_a_file_called_queries_that_holds_something_else_is_counted_and_left(tmp_path):
    Dataset.from_frames(pairs("ann:a")).write_csv(tmp_path)
    (tmp_path / "queries.csv").write_text("query,count\npub,3\n")
    assert "dropped 1 from queries" in read_dataset(tmp_path).summary()


def test_a_query_finds_the_users_own_matches_and_suggests_only_what_is_new(city_model, city):
    own = set(city.interactions.filter(user="member-0")["item"])
    answer = city_model.recommend("member-0", 50, query="pub")
    assert answer[0].item == "Pub-0-0" and answer.note is None
    assert not own & {entry.item for entry in answer if not entry.matches}
    assert city_model.recommend("member-0", query="pub", only=[]).items == []
    assert (
        city_model.recommend_for_history([], 1, query="bakery").items[0].item.startswith("Bakery")
    )


def test_a_posted_item_that_nobody_has_used_is_reached_by_its_text(own_city_model, tmp_path):
    model = own_city_model
    model.post(NewItem(item="new", title="Pub 00", text="Pub"))
    edges = model.neighbours("item:new")[1]
    assert {hop.relation for hop in edges} == {"semantic"}
    fan = next(
        hop.target for hop in model.neighbours(edges[0].target)[1] if hop.relation == "interacted"
    )
    entry = next(
        entry
        for entry in model.recommend(fan.partition(":")[2], 120, budget=512)
        if entry.item == "new"
    )
    assert [hop.relation for hop in entry.paths[0]] == ["interacted", "semantic"]
    assert "new" in [entry.item for entry in model.recommend("member-1", 120, query="pub 00. pub")]

    model.post(NewItem(item="new", title="Bakery 31", text="Bakery"))
    now = {hop.target for hop in model.neighbours("item:new")[1]}
    left = {hop.target for hop in edges} - now
    assert left and all(
        hop.target != "item:new" for name in left for hop in model.neighbours(name)[1]
    )
    assert {
        hop.target for hop in Recommender.load(tmp_path / "model").neighbours("item:new")[1]
    } == now
    model.post(WithdrawItem(item="new"))
    assert "new" not in [entry.item for entry in model.recommend("member-1", 200, query="bakery")]


def test_the_report_comes_with_the_model(city_model):
    report = city_model.report["query"]
    assert report["log"] == "categories of liked items"
    assert report["coverage"]["with_vector"] == {"queries": 1, "items": 1, "pairs": 1}
    scores = report["validation_ndcg@10"]
    assert report["tuned"] == (scores["tuned encoder"] >= scores["untuned encoder"])
    assert "semantic" in city_model.graph.relations_in_use


def test_the_best_query_log_there_is_gets_used_and_hidden_with_its_pairs(tmp_path):
    log, tags = (
        pairs("ann:a,b bob:a"),
        pl.DataFrame({"user": ["ann", "bob"], "item": "a", "tag": ["Hard  Rock", "pop"]}),
    )
    searches = pl.DataFrame({"user": ["ann"], "query": ["LOUD"], "item": ["b"]})
    assert query_log(Dataset.from_frames(log, tags=tags))[1]["query"].to_list() == [
        "hard rock",
        "pop",
    ]
    assert query_log(Dataset.from_frames(log, tags=tags.drop("user")))[1].height == 4
    Dataset.from_frames(log, tags=tags, queries=searches).write_csv(tmp_path)
    dataset = read_dataset(tmp_path)
    assert query_log(dataset)[1].rows() == [("ann", "loud", "b")]
    assert dataset.without(pairs("ann:b")).queries.is_empty()


def test_an_items_text_can_leave_out_one_users_tags():
    tags = pl.DataFrame(
        {"user": ["ann", "bob", "ann"], "item": "a", "tag": ["Rock", "Rock", "mine"]}
    )
    edges = pl.DataFrame(
        [("label", "Sub Pop", "released", "item", "a")],
        ["source_type", "source", "relation", "target_type", "target"],
        orient="row",
    )
    dataset = Dataset.from_frames(
        pairs("ann:a,b"), items={"item": ["a"], "title": ["Bleach"]}, tags=tags, edges=edges
    )
    graph = build_graph(dataset)
    texts, a, b = (
        ItemTexts(dataset, graph),
        graph.nodes.number("item:a"),
        graph.nodes.number("item:b"),
    )
    assert (texts.of(a), texts.of(a, {"rock", "mine"}), texts.of(b)) == (
        "Bleach. Rock, mine",
        "Bleach. Rock",
        "",
    )
    assert texts.groups == {a: "Sub Pop"}


def test_the_embedding_loss_against_a_worked_example():
    queries, items = (
        torch.tensor([[1.0, 0], [0, 2]]),
        torch.tensor([[0.8, 0.6], [0, 1], [0.6, 0.8], [1, 0]]),
    )
    cosines = [[0.8, 0, 0.6, 1], [0.6, 1, 0.8, 0]]

    def softmax_loss(row, own):
        return math.log(sum(math.exp(each / TEMPERATURE) for each in row)) - own / TEMPERATURE

    triplets = (0.5 + 0.6 - 0.8) + 0
    nothing = torch.zeros(2, 4, dtype=torch.bool)
    expected = (softmax_loss(cosines[0], 0.8) + softmax_loss(cosines[1], 1) + triplets) / 2
    assert embedding_loss(queries, items, nothing).item() == pytest.approx(expected, rel=1e-4)
    # The first query's own hard negative, and the closest rival, turn out to be right for it too.
    also_right = torch.tensor([[True, False, True, True], [False, True, False, False]])
    expected = (softmax_loss(cosines[0][:2], 0.8) + softmax_loss(cosines[1], 1)) / 2
    assert embedding_loss(queries, items, also_right).item() == pytest.approx(expected, rel=1e-3)


def test_matryoshka_losses_fall_on_the_leading_dimensions():
    queries, items = torch.zeros(1, 128), torch.zeros(2, 128)
    queries[0, [0, 100]], items[1, 0], items[0, 100] = torch.tensor([0.1, 1]), 1, 1
    # Right at the full width, and wrong once cut to 64.
    assert embedding_loss(
        queries, items, torch.zeros(1, 2, dtype=torch.bool)
    ).item() == pytest.approx((1 / TEMPERATURE + 1.5) / 2, rel=1e-3)


def test_only_lora_and_the_markers_are_tuned_and_a_typed_marker_is_text(staged_settings, tmp_path):
    encoder = Encoder.pretrained(staged_settings.query.encoder)
    mean = encoder.backbone.get_input_embeddings().weight.mean(dim=0)
    encoder.prepare_tuning(with_markers=True)
    trained = {name: p for name, p in encoder.named_parameters() if p.requires_grad}
    assert all(
        "tokens_delta" in name or ".query.lora" in name or ".value.lora" in name for name in trained
    )
    assert torch.allclose(
        next(p for name, p in trained.items() if "tokens_delta" in name), mean.expand(2, -1)
    )
    marker = encoder.tokenizer.convert_tokens_to_ids(MARKERS["item"])
    assert marker not in encoder.tokens([MARKERS["item"]], "query")[0]
    with torch.no_grad():
        for parameter in trained.values():
            parameter += 0.1 * torch.randn_like(parameter)
    encoder.eval()
    before = encoder.encode(["pub", "", "a longer text"], "item")
    encoder.finish_tuning()
    encoder.save(tmp_path)
    assert Encoder.load(tmp_path).encode(["pub", "", "a longer text"], "item") == pytest.approx(
        before, abs=1e-5
    )
    assert not before[1].any() and not np.allclose(
        before[0], encoder.encode(["pub"], "query")[0], atol=1e-4
    )


@pytest.mark.skipif(
    "CONNECTIONMIND_DOWNLOADS" not in os.environ, reason="downloads the default encoder"
)
def test_the_default_encoder_is_sentence_transformers_and_finds_meaning():
    from sentence_transformers import SentenceTransformer

    texts, name = (
        ["A starship drifts past Saturn", "Cowboys ride into a dusty town"],
        QuerySettings().encoder,
    )
    encoder = Encoder.pretrained(name)
    assert encoder.encode(texts, "item") == pytest.approx(
        SentenceTransformer(name, device="cpu").encode(texts), abs=1e-5
    )
    assert (encoder.encode(["western", "space"], "query") @ encoder.encode(texts, "item").T).argmax(
        axis=1
    ).tolist() == [1, 0]


def test_a_folder_that_is_no_encoder_is_refused(tmp_path):
    with pytest.raises(ModelError, match="embedding model"):
        Encoder.pretrained(str(tmp_path))


def lists_with_cosines():
    features = np.zeros((110, len(FEATURES)))
    features[:100, COSINE], features[:100, HAS_VECTOR] = np.linspace(0.1, 0.9, 100) ** 2, 1
    features[:, FEATURES.index("query_item")] = np.arange(110) % 2
    return CandidateLists.of([Candidates(np.arange(110), features, np.array([85, 95, 96]))])


def test_buckets_hold_equal_counts_and_the_missing_have_their_own():
    ranker, lists = QueryRanker("gate"), lists_with_cosines()
    ranker.fit_inputs(lists)
    assert torch.bincount(ranker.bucketed.buckets(lists.features)[0]).tolist() == [10] * (
        BUCKETS + 1
    )


def test_the_coverage_report_sees_a_rise_a_fall_and_a_useless_count():
    lists = lists_with_cosines()
    report = coverage_report(lists, np.array([[1], [0]]), np.ones((3, 1)))
    assert report["with_vector"] == pytest.approx({"queries": 0.5, "items": 1, "pairs": 100 / 110})
    assert report["monotonic"] and report["positive_rate_by_cosine"][-2:] == pytest.approx(
        [0.1, 0.2]
    )
    assert "user_item" in coverage_text(report) and "query_item," not in coverage_text(report)
    assert not coverage_report(
        replace(lists, relevant=lists.relevant.flip(1)), np.ones((1, 1)), np.ones((1, 1))
    )["monotonic"]


@pytest.mark.parametrize("injection", INJECTIONS)
def test_every_injection_but_none_reads_the_cosine(injection):
    ranker, lists = QueryRanker(injection), lists_with_cosines()
    ranker.fit_inputs(lists)
    scores = ranker(lists)[0]
    assert torch.allclose(scores[0], scores[98]) == (injection == "none")


@pytest.mark.parametrize("block", [1000, 40])
def test_semantic_edges_join_close_vectors_both_ways(block, monkeypatch):
    monkeypatch.setattr(semantic, "LARGEST_BLOCK", block)
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(0, 1, (50, 128)), 4, axis=0).astype(np.float32)
    vectors += random.normal(0, 0.1, vectors.shape)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[0] = 0
    edges = semantic.semantic_edges(np.arange(200), vectors, seed=0)
    found = set(zip(edges.source.tolist(), edges.target.tolist(), strict=True))
    close = {(a, b) for a in range(1, 200) for b in range(1, 200) if a != b and a // 4 == b // 4}
    assert found == {(b, a) for a, b in found} and found <= close
    assert len(found) == len(close) if block == 1000 else len(found) > 0.7 * len(close)


def test_an_encoder_keeps_its_prompts_and_dense_layers(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import (
        Dense,
        Normalize,
        Pooling,
        Transformer,
    )

    modules = [
        Transformer(str(write_tiny_encoder(tmp_path / "bert"))),
        Pooling(32),
        Dense(32, 12),
        Normalize(),
    ]
    source = SentenceTransformer(modules=modules, prompts={"query": "pub ", "passage": "bar "})
    source.save(str(tmp_path / "source"))
    Encoder.pretrained(str(tmp_path / "source")).save(tmp_path / "kept")
    encoder = Encoder.load(tmp_path / "kept")
    for side, prompt in (("query", "query"), ("item", "passage")):
        assert encoder.encode(["home"], side) == pytest.approx(
            source.encode(["home"], prompt_name=prompt), abs=1e-5
        )


def test_an_encoder_with_one_matrix_for_query_key_and_value_is_tuned(tmp_path):
    from transformers import AutoTokenizer, ModernBertConfig, ModernBertModel

    tokenizer = AutoTokenizer.from_pretrained(write_tiny_encoder(tmp_path))
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    ids = dict.fromkeys(
        ["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0
    )
    encoder = Encoder(
        ModernBertModel(ModernBertConfig(vocab_size=len(tokenizer), **sizes, **ids)),
        tokenizer,
        "mean",
        False,
        32,
    )
    encoder.prepare_tuning(with_markers=False)
    encoder(["pub"], "query").square()[:, 0].sum().backward()
    assert any(
        "Wqkv" in name and p.grad is not None and p.grad.any()
        for name, p in encoder.named_parameters()
    )


def test_matches_come_first_whatever_the_ranker_has_learned(own_city_model):
    model = own_city_model
    for weight in model.model.task("query").ranker.parameters():
        weight.data.normal_()
    model.post(NewItem(item="garage", title="Shell", category="Gas Station / Garage"))
    model.post(
        NewItem(item="moma", title="Museum of Modern Art (MoMA)"),
        NewItem(item="mcd", title="McDonald's Café"),
    )
    for query, item in (
        ("gas stations", "garage"),
        ("MoMA", "moma"),
        ("mcdonalds cafe", "mcd"),
        ('moma" (*', "moma"),
    ):
        answer = model.recommend("member-1", query=query)
        assert (answer[0].item, answer[0].matches, answer[0].paths[0][0].relation) == (
            item,
            True,
            "query",
        )
        marks, scores = [entry.matches for entry in answer], [entry.score for entry in answer]
        assert (
            marks == sorted(marks, reverse=True)
            and scores == sorted(scores, reverse=True)
            and answer.note is None
        )
    nonsense = model.recommend("member-1", query="zzqxv")
    assert (
        "Nothing matches" in nonsense.note and [entry.matches for entry in nonsense] == [False] * 10
    )


def test_a_name_finds_a_place_that_the_user_knows(city_model):
    assert city_model.recommend("member-1", query="pub 11")[0].item == "Pub-1-1"


def test_a_filter_that_removes_every_match_is_blamed(city_model):
    answer = city_model.recommend("member-1", query="pub", where={"category": "Bakery"})
    assert answer.note.startswith("The filters leave out all that matches")


def test_a_match_needs_every_telling_word(own_city_model):
    titles = {
        "hospital": "Mercy Hospital",
        "bar": "Southern Hospitality",
        "thai": "Thai Pub",
        "garden": "Thai Garden",
    }
    own_city_model.post(*(NewItem(item=item, title=title) for item, title in titles.items()))
    for query, expected in (
        ("hospitals", ["hospital"]),
        ("thai pub", ["thai"]),
        ("russian noodle bar", []),
    ):
        answer = own_city_model.recommend("member-1", query=query)
        assert [entry.item for entry in answer if entry.matches] == expected


def test_a_word_of_many_categories_tells_nothing_but_the_sort_of_item():
    cuisines = ["Thai", "Greek", "Cuban", "French", "Korean"]
    rows = [(name, f"{name} Restaurant", f"Food>{name} Restaurant") for name in cuisines]
    rows += [("chapel", "Church", "Worship>Church"), ("stop", "Station", "Travel>Station")]
    table = pl.DataFrame(rows, ["item", "category", "category_path"], orient="row")
    dataset = Dataset.from_frames(pairs("ann:Thai,chapel,stop"), items=table)
    graph = build_graph(dataset)
    category_words = CategoryWords(dataset, graph)
    assert category_words.telling(["a", "halal", "restaurant"]) == ["halal"]
    assert category_words.telling(["restaurant"]) == ["restaurant"]
    items = np.int32(graph.nodes.known("item", ["chapel", "stop", "Thai"]))
    assert category_words.in_family(["church"], items).tolist() == [True, False, False]
    assert category_words.in_family(["halal", "restaurant"], items).tolist() == [False, False, True]


def test_a_name_puts_the_best_known_first_and_matches_no_other_of_its_kind(own_city_model):
    model, titles = (
        own_city_model,
        {"shop": "Corner Pub Shop", "corner": "The Corner Pub", "namesake": "Pub"},
    )
    model.post(*(NewItem(item=item, title=title) for item, title in titles.items()))
    model.post(*(Interaction(user=f"member-{n}", item="corner") for n in range(2, 8)))
    answer = model.recommend("member-1", query="corner pub")
    assert [entry.item for entry in answer if entry.matches] == ["corner", "shop"]
    model.post(NewItem(item="shoes", title="Noodle Shoes"))
    search, walk = stage_of(model._state(), "query"), model.environment.reset("member-1")
    for query, item in (("pub", "namesake"), ("noodle", "shoes")):
        fits = dict(
            zip(*search.matches(walk, search.understand(model.graph, query, 10)), strict=True)
        )
        assert fits[model.graph.nodes.number(f"item:{item}")] == Fit.TEXT


def test_a_suggestion_from_a_match_claims_no_taste():
    for last in ("in_category", "tagged", "next", "~next", "interacted", "directed_by"):
        steps = ("query", "in_category", last)
        said = [sentence.template for sentence in Wording().sentences(steps, steps).one]
        first_nameless = next(number for number, text in enumerate(said) if "$" not in text)
        assert all("fits your search" in text for text in said[: first_nameless + 1])


def test_explain_and_its_export_cover_a_query(city_model, city_folder, cli, tmp_path):
    second = city_model.recommend("member-1", query="theatre")[1]
    told = city_model.explain("member-1", second.item, query="theatre")
    assert (told.rank, told.paths, told.standing) == (
        2,
        second.paths,
        "Yes: it is number 2. It matches the search.",
    )
    cli(
        "explain",
        city_folder,
        "--user",
        "member-1",
        "--item",
        second.item,
        "--query",
        "theatre",
        "--out",
        tmp_path / "a.graphml",
    )
    assert ">query<" in (tmp_path / "a.graphml").read_text()


def test_what_has_nothing_to_do_with_a_query_is_the_users_plain_list(own_city_model):
    own_city_model.model.task("query").index.vectors[:] = 0  # no item's text is near anything
    plain = own_city_model.recommend("member-1", 5, "student")
    assert [entry.item for entry in own_city_model.recommend("member-1", 5, query="zzqxv")] == [
        e.item for e in plain
    ]


def test_a_posted_items_words_stay_with_it_when_saving_numbers_the_nodes_anew(
    own_city_model, tmp_path
):
    model = own_city_model
    model.post(Interaction(user="brief", item="Pub-1-1"), NewItem(item="new", title="Zanzibar"))
    model.post(Interaction(user="later", item="Pub-1-1"), DeleteUser(user="brief"))
    model.save(tmp_path / "model")
    answer = model.recommend("member-1", query="zanzibar")
    assert answer[0].item == "new"
    assert answer == Recommender.load(tmp_path / "model").recommend("member-1", query="zanzibar")

"""Generated data, and builders that several test files share."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from connectionmind import Dataset, PlanSettings, QuerySettings, Settings, ViewingSettings
from connectionmind.datasets.demo import START, generate_demo
from connectionmind.exploration import Budget
from connectionmind.exploration.factors import FactorSettings
from connectionmind.exploration.features import FEATURES
from connectionmind.training.graph_source import GraphSource

QUICK = Settings(
    folds=3,
    depth=2,
    fewest_steps=60,
    sft_examples=64,
    grpo_steps=2,
    grpo_groups=2,
    teacher_examples=64,
)
QUICK_TOML = """
folds = 2
fewest_steps = 30
sft_examples = 32
teacher_examples = 32
grpo_steps = 1
grpo_groups = 2
"""
HOSTILE_TITLE = '=<script>alert("x")</script>\x1b[31m'
FIXED_MODEL = Path(__file__).parent / "fixed/club"
"""What QUICK trained on `split_dataset(rich_dataset()).train`."""
SMALL_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rich_dataset(users=150):
    """The demo's club, with places, dislikes, users' tags, own relations and a hostile title."""
    demo, random = generate_demo(users), np.random.default_rng(1)
    count = demo.items.height
    interactions = demo.interactions.with_columns(
        rating=pl.Series(random.choice([1, 4, 5], demo.interactions.height, p=[0.08, 0.46, 0.46]))
    )
    items = demo.items.with_columns(
        latitude=pl.Series(40.7 + random.random(count) / 5),
        longitude=pl.Series(-74 + random.random(count) / 5),
        title=pl.when(pl.col("item") == "film-1").then(pl.lit(HOSTILE_TITLE)).otherwise("title"),
    )
    given = interactions.gather_every(9).select(
        "user", "item", "time", tag=pl.lit("t") + pl.col("item").str.tail(1)
    )
    edges = [
        ("item", item, "made_by", "studio", f"s{n % 20}") for n, item in enumerate(items["item"])
    ]
    edges += [("user", f"member-{n}", "follows", "user", f"member-{n + 7}") for n in range(1, 60)]
    edges += [("user", f"member-{n}", "wishes", "item", f"film-{n}") for n in range(1, 60)]
    columns = ["source_type", "source", "relation", "target_type", "target"]
    return Dataset.from_frames(
        interactions,
        demo.friends.vstack(
            pl.DataFrame([("newcomer", "member-3", None)], demo.friends.schema, orient="row")
        ),
        items.vstack(pl.DataFrame([{"item": "unwatched", "title": "Unwatched"}], items.schema)),
        pl.concat([demo.tags, given], how="diagonal"),
        pl.DataFrame(edges, columns, orient="row").with_columns(time=START),
    )


def city_dataset(users=60, days=40):
    """Generated check-ins: on half of the days, a user goes to work, to lunch, out and home."""
    random = np.random.default_rng(2)
    kinds = {
        "Office": "Work",
        "Noodle bar": "Food",
        "Bakery": "Food",
        "Pub": "Night",
        "Theatre": "Night",
    }
    venues = [
        (
            f"{kind}-{quarter}-{n}",
            f"{kind} {quarter}{n}",
            kind,
            f"{top}>{kind}",
            40.6 + quarter / 20 + n / 900,
            -74.0,
        )
        for quarter in range(4)
        for kind, top in kinds.items()
        for n in range(3)
    ]
    venues += [
        (f"home-{n}", f"Home {n}", "Home", "Home", 40.6 + n / 300, -74.01) for n in range(users)
    ]
    rows = []
    for user in range(users):
        lunch, favourite = ("Noodle bar", "Bakery")[user % 2], user % 3
        for day in np.flatnonzero(random.random(days) < 0.5).tolist():
            stops = [("Office", 9), (lunch, 12), ("Theatre" if day % 7 == 5 else "Pub", 18)]
            stops = [
                (
                    f"{kind}-{user % 4}-"
                    f"{favourite if random.random() < 0.8 else random.integers(3)}",
                    h,
                )
                for kind, h in stops
            ]
            for venue, hour in [*stops, (f"home-{user}", 23)]:
                rows.append(
                    (f"member-{user}", venue, START + (24 * day + hour) * 3_600_000 + 1000 * user)
                )
    venues[0] = (venues[0][0], HOSTILE_TITLE, *venues[0][2:])
    return Dataset.from_frames(
        pl.DataFrame(rows, ["user", "item", "time"], orient="row"),
        items=pl.DataFrame(
            venues,
            ["item", "title", "category", "category_path", "latitude", "longitude"],
            orient="row",
        ),
    )


def staged(encoder):
    """Settings under which all three optional stages train in seconds."""
    return replace(
        QUICK,
        fewest_steps=30,
        grpo_steps=0,
        viewing=ViewingSettings(
            recall_epochs=1, ranking_cases=600, validation_cases=100, fewest_steps=30
        ),
        query=QuerySettings(
            str(encoder),
            encoder_steps=30,
            encoder_learning_rate=3e-3,
            ranking_cases=300,
            ranking_epochs=1,
            fewest_steps=150,
        ),
        plans=PlanSettings(examples=200, fewest_steps=300),
    )


def write_tiny_encoder(folder):
    """A randomly initialised BERT that spells, as a user's folder of an embedding model."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *letters,
        *(f"##{letter}" for letter in letters),
    ]
    words += ["office", "noodle", "bar", "bakery", "pub", "theatre", "home"]
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=80,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
    return folder


def pairs(text, columns=("user", "item")):
    """A frame from text such as "ann:a,b bob:a"."""
    groups = (group.split(":") for group in text.split())
    return pl.DataFrame(
        [(a, b) for a, many in groups for b in many.split(",")], list(columns), orient="row"
    )


def check_paths(audit, user, item, paths, **request):
    """Asserts that the paths are true, and gives the relations that they use."""
    for path in paths:
        assert len(path) <= 3 and audit.is_true(user, item, path, **request), path
    return {hop.relation for path in paths for hop in path}


def environment_of(dataset, expansions=64, depth=2):
    """Untrained: item-kNN ranks in it."""
    source = GraphSource(dataset, FEATURES, seed=0)
    return source.environment(
        source.graph(), FactorSettings(width=8), Budget(expansions, depth, 64)
    )


def without_id(answer):
    """An answer or its JSON as a dict, less the id that differs each time."""
    as_json = answer if isinstance(answer, dict) else answer.to_dict()
    return {key: value for key, value in as_json.items() if key != "id"}


def items(answer):
    return [entry.item for entry in answer]


def write_tiny_llm(folder, context=2048):
    """A randomly initialised Llama with a byte-level tokenizer, as a user's --policy folder."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from connectionmind.policies.llm.prompt import INSTRUCTION

    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    trainer = trainers.BpeTrainer(
        special_tokens=["<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    text = f"{INSTRUCTION} Allowed: Their items, latest first. Lists: Similar users Friends"
    text += ' " co item next semantic'
    words.train_from_iterator([text, *generate_demo(20).items["title"]], trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|end|>")
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=1,
        max_position_embeddings=context,
        bos_token_id=None,
        eos_token_id=0,
        initializer_range=0.1,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def holding(folder, text):
    """The names of the files in which the text stands."""

    def has(file):
        return (
            text in pl.read_parquet(file).write_csv()
            if file.suffix == ".parquet"
            else text.encode() in file.read_bytes()
        )

    return {file.name for file in Path(folder).rglob("*") if file.is_file() and has(file)}

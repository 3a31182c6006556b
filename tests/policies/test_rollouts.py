"""vLLM's rollouts, against a stand-in that drops weights as vLLM does.

tests/vllm_backends has the real one.
"""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import transformers

from connectionmind import Recommender
from connectionmind.errors import ModelError
from connectionmind.policies.language_models import with_lora
from connectionmind.policies.llm import rollouts
from connectionmind.policies.llm.engines import Completion, TorchEngine
from connectionmind.policies.llm.pretrained import PretrainedPolicy
from connectionmind.training import pipeline
from tests.policies.support import write_with_vision_tower

PROMPTS = [list(range(5, 25))] * 4


class StandIn:
    """It builds the whole checkpoint, and silently drops adapter weights that it cannot place."""

    takes_adapters = True

    def __init__(self, source, weight_bytes, **options):
        self.source = source

    def use_adapter(self, folder):
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(self.source)
        adapter = safetensors.torch.load_file(folder / "adapter_model.safetensors")
        for name, module in self.model.named_modules():
            down, up = (adapter.get(f"base_model.model.{name}.lora_{half}.weight") for half in "AB")
            if down is not None and self.takes_adapters:
                module.weight.data += 2 * up @ down

    def scored(self, prompts, most, stop, temperature):
        completions = []
        for prompt, tokens in zip(
            prompts, TorchEngine(self.model).complete(prompts, most, stop, temperature), strict=True
        ):
            logits = self.model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
            completions.append(
                Completion(tokens, logits.log_softmax(1)[range(len(tokens)), tokens].tolist())
            )
        return completions


@pytest.fixture(scope="module", params=["gemma3", "qwen3_5"])
def checkpoint(request, tmp_path_factory):
    return write_with_vision_tower(tmp_path_factory.mktemp("llm"), request.param)


@pytest.fixture
def vllm(monkeypatch):
    module = SimpleNamespace(__spec__=ModuleSpec("vllm", None))
    monkeypatch.setitem(sys.modules, "vllm", module)
    monkeypatch.setattr(pipeline, "build_examples", lambda *_: pytest.fail("training began"))
    return module


def trained_on(checkpoint, monkeypatch):
    monkeypatch.setattr(rollouts, "VllmInProcess", StandIn)
    policy = PretrainedPolicy(checkpoint)
    policy.model = with_lora(policy.model, 8, seed=0)
    started = rollouts.VllmRollouts(policy, 0, {})
    for name, weight in policy.model.named_parameters():
        if "lora_B" in name:
            assert not weight.any(), "the trial adapter was left in the model"
            weight.data.normal_(std=0.3)
    return started


def test_the_adapter_is_named_as_the_whole_checkpoint_is(checkpoint, monkeypatch):
    assert len(
        trained_on(checkpoint, monkeypatch).current().engine.complete(PROMPTS, 8, 0, 0.7)
    ) == len(PROMPTS)


def test_first_rollouts_of_the_untrained_model_are_refused(checkpoint, monkeypatch):
    started = trained_on(checkpoint, monkeypatch)
    monkeypatch.setattr(StandIn, "takes_adapters", False)
    with pytest.raises(ModelError, match="from the trainer's"):
        started.current().engine.complete(PROMPTS, 8, 0, 0.7)


def test_an_ignored_adapter_is_found_before_any_training(checkpoint, split, vllm, monkeypatch):
    monkeypatch.setattr(rollouts, "VllmInProcess", StandIn)
    monkeypatch.setattr(StandIn, "takes_adapters", False)
    with pytest.raises(ModelError, match="ignores this model's LoRA adapter"):
        Recommender.train(split.train, policy=str(checkpoint), settings="3b")


def test_an_engine_that_cannot_start_is_found_before_any_training(checkpoint, split, vllm):
    def failing(model, **options):
        assert options["language_model_only"]
        raise RuntimeError("Engine core initialization failed")

    vllm.LLM = failing
    with pytest.raises(ModelError, match=r"could not start.*initialization failed.*__main__"):
        Recommender.train(split.train, policy=str(checkpoint), settings="3b")

"""Where a model's language models run, as the caller named it."""

from dataclasses import dataclass

from connectionmind.answers.router import CHAT_DEADLINE_SECONDS, DEADLINE_SECONDS, USERS_PER_BATCH
from connectionmind.errors import ModelError, OptionError
from connectionmind.policies import AnyPolicy, Rule
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.llm.client import is_url
from connectionmind.policies.protocol import Actor
from connectionmind.training.model import Model
from connectionmind.training.settings import EARLIER_DEFAULT_POLICY, is_pretrained


@dataclass(frozen=True)
class Backends:
    """`policy` and `plans` are each "transformers", "vllm" or a URL."""

    policy: str
    chat_model: str | None
    """A chat model at the policy's URL, to be the policy."""
    plans: str

    def __post_init__(self) -> None:
        if self.chat_model and not is_url(self.policy):
            raise OptionError(
                "a back end's model goes with the URL of its chat endpoint, "
                "as http://127.0.0.1:8001/v1"
            )

    @property
    def usual_deadline(self) -> float:
        return CHAT_DEADLINE_SECONDS if self.chat_model else DEADLINE_SECONDS

    def open_policy(self, model: Model, deadline: float) -> AnyPolicy:
        """`deadline` is the policy's seconds for each user."""
        if self.policy == "transformers":
            return _fixed_rule_of(model) or model.policy
        agent = self._agent(model, deadline)
        agent.ranks_with = model.agents_ranker
        return agent

    def _agent(self, model: Model, deadline: float) -> Actor:
        if self.chat_model:
            from connectionmind.policies.llm.agent import ChatAgent
            from connectionmind.policies.llm.chat import Chat

            chat = Chat(self.policy, self.chat_model, deadline, retries=2)
            return ChatAgent(chat, model.report["settings"]["titles"])

        from connectionmind.policies.llm.engines import check_backend
        from connectionmind.policies.llm.pretrained import TokenAgent

        check_backend(self.policy)
        if not is_pretrained(model.report["policy"]):
            raise ModelError(
                "vLLM serves pretrained policies only, and this model has the default one; "
                "for a chat model as its policy, give --backend-model too"
            )
        if model.stored is None:
            raise OptionError("save the model before serving its policy with vLLM")
        return TokenAgent.on_vllm(model.part("policy"), self.policy, deadline * USERS_PER_BATCH)


def _fixed_rule_of(model: Model) -> AnyPolicy | None:
    """The rule that stands in for a policy of release 0.3.0 which training did not improve.

    Such a policy gives the rule's logits, at many times the cost.
    """
    if model.report["policy"] != EARLIER_DEFAULT_POLICY or not model.is_policy_validated:
        return None
    rules: dict[str, AnyPolicy] = {"rule": Rule(), **BASELINES}
    return rules.get(model.report["kept"]["policy"])

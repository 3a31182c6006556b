"""A model's policy, opened on the back end that the caller named."""

from connectionmind.errors import ModelError, OptionError
from connectionmind.policies import AnyPolicy
from connectionmind.policies.baselines import BASELINES
from connectionmind.policies.llm.agent import ChatAgent
from connectionmind.policies.llm.chat import Chat
from connectionmind.router import USERS_PER_BATCH
from connectionmind.training.model import Model


def open_policy(model: Model, backend: str, backend_model: str | None, timeout: float) -> AnyPolicy:
    """`timeout` is for a full batch of users, in seconds."""
    if backend_model:
        chat = Chat(backend, backend_model, timeout / USERS_PER_BATCH, retries=2)  # it is asked for each user apart
        return ChatAgent(chat, model.report["settings"]["titles"])
    if backend == "transformers":
        return BASELINES.get(model.report["kept"]["policy"]) or model.policy
    from connectionmind.policies.llm.engines import check_backend
    from connectionmind.policies.llm.pretrained import TokenAgent

    check_backend(backend)
    if model.report["policy"] == "compact":
        raise ModelError(
            "vLLM serves pretrained policies only, and this model has the compact one; "
            "for a chat model as its policy, give --backend-model too"
        )
    if model.stored is None:
        raise OptionError("save the model before serving its policy with vLLM")
    return TokenAgent.on_vllm(model.part("policy"), backend, timeout)

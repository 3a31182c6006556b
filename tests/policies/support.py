import torch
import transformers

from tests.support import write_tiny_llm


def write_with_vision_tower(folder, family):
    """With random weights.

    As a causal model, transformers loads all of a gemma3, and of a qwen3_5 only the text's part.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_tiny_llm(folder))
    sizes = {"hidden_size": 128, "intermediate_size": 128}
    text = sizes | {
        "vocab_size": len(tokenizer),
        "num_hidden_layers": 2,
        "max_position_embeddings": 4096,
    }
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64}
    if family == "gemma3":
        vision = sizes | {
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": 16,
            "patch_size": 8,
        }
        config = transformers.Gemma3Config(
            text_config=text, vision_config=vision, mm_tokens_per_image=4
        )
    else:
        rope = {
            "rope_type": "default",
            "rope_theta": 1e4,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        }
        text |= {"layer_types": ["linear_attention", "full_attention"], "rope_parameters": rope}
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 32}
        vision = sizes | {"depth": 1, "num_heads": 2, "out_hidden_size": 128}
        config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder

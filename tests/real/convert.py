"""Turns a SmolLM2 checkpoint into a Q8_0 GGUF file, with numpy alone."""

import json

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
import numpy as np
from safetensors import safe_open

Q8 = gguf.GGMLQuantizationType.Q8_0
#: Blocks, few enough to stay in the processor's cache.
AT_ONCE = 4000
# The GGUF writer's method for each number in config.json.
SHAPE = {
    "num_hidden_layers": "add_block_count",
    "hidden_size": "add_embedding_length",
    "intermediate_size": "add_feed_forward_length",
    "num_attention_heads": "add_head_count",
    "num_key_value_heads": "add_head_count_kv",
    "max_position_embeddings": "add_context_length",
    "rms_norm_eps": "add_layer_norm_rms_eps",
    "rope_theta": "add_rope_freq_base",
    "bos_token_id": "add_bos_token_id",
    "eos_token_id": "add_eos_token_id",
}


def convert(checkpoint, target):
    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, arch="llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for key, method in SHAPE.items():
        getattr(writer, method)(config[key])
    add_vocabulary(writer, json.loads((checkpoint / "tokenizer.json").read_bytes()))
    add_weights(writer, checkpoint / "model.safetensors", config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer, tokenizer):
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    ids = range(len(by_id))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list([by_id[number] for number in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if number in control else gguf.TokenType.NORMAL for number in ids])
    writer.add_token_merges(tokenizer["model"]["merges"])


def quantized(weights):
    """Q8_0: each 32 weights are a float16 scale and 32 bytes. `gguf.quantize` takes several times as long."""
    blocks = weights.reshape(-1, 32)
    packed = np.empty(len(blocks), [("scale", "<f2"), ("steps", "i1", 32)])
    for start in range(0, len(blocks), AT_ONCE):
        # Turned, as numpy is slow along a short axis.
        part, out = blocks[start : start + AT_ONCE].T.copy(), packed[start : start + AT_ONCE]
        out["scale"] = scale = np.abs(part).max(axis=0) / 127
        part *= np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
        part += np.copysign(np.float32(0.5), part)
        out["steps"] = part.astype(np.int8).T
    return packed.view(np.uint8).reshape(len(weights), -1)


def add_weights(writer, path, config):
    gguf_names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    # Rotary embeddings pair row i of a head with row i + head_size/2 in the checkpoint, and with its neighbour in GGUF.
    interleaved = np.arange(head_size).reshape(2, -1).T.ravel()
    with safe_open(path, framework="numpy") as tensors:
        for name in tensors.keys():  # noqa: SIM118  (not a dict)
            layer = name.removesuffix(".weight")
            weights = tensors.get_tensor(name).astype(np.float32)
            if layer.endswith(("q_proj", "k_proj")):
                weights = weights[np.arange(len(weights)).reshape(-1, head_size)[:, interleaved].ravel()]
            gguf_name = f"{gguf_names[layer]}.weight"
            if weights.ndim == 1:
                writer.add_tensor(gguf_name, weights)
            else:
                writer.add_tensor(gguf_name, quantized(weights), raw_dtype=Q8)

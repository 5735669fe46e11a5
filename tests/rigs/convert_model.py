"""Fetches a SmolLM2 model and writes it as GGUF, for which conda's llama.cpp has no tool.

Usage: convert_model.py MODEL OUTPUT
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it teaches numpy bfloat16)
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL, OUTPUT = sys.argv[1:]
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]

config_file, tokenizer_file, _, weights_file = (Path(hf_hub_download(MODEL, it)) for it in FILES)
config = json.loads(config_file.read_text())
writer = gguf.GGUFWriter(OUTPUT, arch="llama")
for add, key in [
    (writer.add_block_count, "num_hidden_layers"),
    (writer.add_context_length, "max_position_embeddings"),
    (writer.add_embedding_length, "hidden_size"),
    (writer.add_feed_forward_length, "intermediate_size"),
    (writer.add_head_count, "num_attention_heads"),
    (writer.add_head_count_kv, "num_key_value_heads"),
    (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
    (writer.add_rope_freq_base, "rope_theta"),
]:
    add(config[key])

tokenizer = json.loads(tokenizer_file.read_text())
by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
tokens = [by_id[number] for number in range(len(by_id))]
control = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types([gguf.TokenType["CONTROL" if it in control else "NORMAL"] for it in tokens])
writer.add_add_bos_token(False)
gguf.SpecialVocab(config_file.parent, load_merges=True).add_to_gguf(writer)

# Rotary embeddings pair the two halves of a head in the original, and neighbours in llama.cpp.
half = config["hidden_size"] // config["num_attention_heads"] // 2
names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, tensor in load_file(weights_file).items():
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        starts = range(0, len(tensor), 2 * half)
        tensor = tensor[
            [at + row + side for at in starts for row in range(half) for side in (0, half)]
        ]
    target = names.get_name(name.removesuffix(".weight")) + ".weight"
    writer.add_tensor(target, tensor.astype("float16" if tensor.ndim > 1 else "float32"))

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()

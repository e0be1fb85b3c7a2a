"""SmolVLM behind llama.cpp's OpenAI-compatible server, on loopback.

    python tests/models/smolvlm.py    # serves it until Ctrl-C

The server reads GGUF, so the publisher's weights are first written out in that format.
"""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
END_OF_TURN = "<end_of_utterance>"


@contextmanager
def serving(scratch, program="llama-server"):
    """Gives the endpoint's address."""
    source = Path(snapshot_download(NAME, allow_patterns=["*.json", "*.safetensors"]))
    config = json.loads((source / "config.json").read_text())
    weights = {k: v.float().numpy() for k, v in load_file(source / "model.safetensors").items()}
    write_language_model(scratch / "text.gguf", source, config["text_config"], weights)
    write_vision_model(scratch / "vision.gguf", config, weights)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    files = "--model", scratch / "text.gguf", "--mmproj", scratch / "vision.gguf"
    place = "--host", "127.0.0.1", "--port", str(port), "--offline"
    sizes = "--ctx-size", "4096", "--parallel", "1", "--threads", "1", "--flash-attn", "off"
    with (scratch / "server.log").open("w") as log:
        command = [program, *files, *place, *sizes, "--alias", NAME]
        # conda-forge's build has no fast matrix code of its own.
        settings = os.environ | {"MTMD_BACKEND_DEVICE": "BLAS"}
        server = subprocess.Popen(command, stdout=log, stderr=log, env=settings)
    try:
        while not is_healthy(port):
            assert server.poll() is None, (scratch / "server.log").read_text()
            time.sleep(0.2)
        print(f"llama-server is process {server.pid}")
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def is_healthy(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success


def write_language_model(path, source, config, weights):
    writer, heads = gguf.GGUFWriter(path, "llama"), config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // heads
    for name, array in weights.items():
        if "q_proj" in name or "k_proj" in name:  # it rotates neighbours, and not halves
            halves = array.reshape(-1, 2, head_size // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape) if "text_" in name else array
        if name.startswith(("model.text_model.", "lm_head.")):
            add_tensor(writer, names, name.replace("text_model.", ""), array)
    finish(writer)


def add_tokenizer(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    kinds = gguf.TokenType
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(ids["<|im_start|>"])
    writer.add_eos_token_id(ids[END_OF_TURN])
    writer.add_add_bos_token(False)
    template = json.loads((source / "chat_template.json").read_text())["chat_template"]
    writer.add_chat_template(template)


def write_vision_model(path, config, weights):
    writer, vision = gguf.GGUFWriter(path, "clip"), config["vision_config"]
    blocks = sum(name.endswith("layer_norm1.weight") for name in weights)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(4 * vision["hidden_size"])
    writer.add_vision_block_count(blocks)
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, blocks)
    for name, array in weights.items():
        if name.startswith(("model.vision_model.", "model.connector.")):
            add_tensor(writer, names, name, array)
    finish(writer)


def add_tensor(writer, names, name, array):
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), array)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder)) as url,
    ):
        print(url, flush=True)
        while True:
            time.sleep(60)

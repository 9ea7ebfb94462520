"""Lets vLLM's official wheel, which is built for CUDA, run on a CPU. It is for tests only.

PyTorch stands in for five operations that vLLM's CPU build has in C++, and for the two
sampling kernels that would take most of a step in Triton's interpreter.
"""

import torch


def store(keys, values, key_cache, value_cache, slots, *_, **__):
    is_real, block = slots >= 0, key_cache.shape[2]
    places = slots[is_real] // block, slice(None), slots[is_real] % block
    key_cache[places] = keys[: len(slots)][is_real]
    value_cache[places] = values[: len(slots)][is_real]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **more):
    assert more["sliding_window"] == -1
    starts, block = query_start_loc.tolist(), key_cache.shape[2]
    for at, length in enumerate(seq_lens.tolist()):
        rows = slice(starts[at], starts[at + 1])
        if rows.start == rows.stop:
            continue
        blocks = block_table[at, : -(-length // block)].long()
        keys, values = (
            it[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for it in (key_cache, value_cache)
        )
        positions = torch.arange(length)
        mask = positions <= positions[rows.start - rows.stop :, None]
        context = torch.nn.functional.scaled_dot_product_attention(
            query[rows].transpose(0, 1), keys, values, mask, scale=more["scale"], enable_gqa=True
        )
        output[rows] = context.transpose(0, 1).reshape(output[rows].shape)


def keep_likeliest(logits, k, p):
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p))


def divide(logits, requests, temperatures):
    own = temperatures[requests.long(), None]
    logits /= torch.where(own == 0, 1, own)


def sample(logits, requests, temperatures, seeds, positions, apply_temperature, **_):
    assert not apply_temperature
    tokens = logits.argmax(-1)
    for row, (request, position) in enumerate(zip(requests, positions.tolist(), strict=True)):
        if temperatures[request] > 0:
            generator = torch.Generator().manual_seed(hash((int(seeds[request]), position)))
            tokens[row] = torch.multinomial(logits[row].softmax(-1), 1, generator=generator)
    return tokens


def register():
    from vllm.v1.attention.backends.cpu_attn import ops
    from vllm.v1.worker.gpu.sample import gumbel

    gumbel.apply_temperature, gumbel.gumbel_sample = divide, sample
    ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    ops.cpu_attn_reshape_and_cache = store
    ops.cpu_attention_with_kv_cache = attend
    torch.ops._C.init_cpu_memory_env = lambda _: None
    torch.ops._C.cpu_topk_topp_exact = keep_likeliest

"""Edits that give a random checkpoint the outliers of real ones, and worse."""

from typing import Any

from reference import decoder_blocks


def plant_outliers(model: Any) -> None:
    """Gives the first block huge activations, and the second bounds far above any activation."""
    first, second = decoder_blocks(model)
    # What one weight multiplies by this, the next divides by it.
    huge = 2.0**10
    attention, mlp = first.self_attn, first.mlp
    for norm, readers in [
        (first.input_layernorm, [attention.q_proj, attention.k_proj, attention.v_proj]),
        (first.post_attention_layernorm, [mlp.gate_proj, mlp.up_proj]),
    ]:
        norm.weight.data[1] *= huge
        for reader in readers:
            reader.weight.data[:, 1] /= huge
    attention.v_proj.weight.data[2] *= huge
    attention.o_proj.weight.data[:, 2 :: attention.head_dim] /= huge
    mlp.up_proj.weight.data[3] *= huge
    mlp.down_proj.weight.data[:, 3] /= huge

    # Nothing writes the residual's first entry, so the weights that read it can be of any size.
    model.get_input_embeddings().weight.data[:, 0] = 0
    for block in (first, second):
        block.self_attn.o_proj.weight.data[0] = block.mlp.down_proj.weight.data[0] = 0
    attention, mlp = second.self_attn, second.mlp
    for reader in (attention.q_proj, attention.k_proj, mlp.gate_proj, mlp.up_proj):
        reader.weight.data[4, 0] = 2.0**18


def plant_massive_entry(model: Any) -> None:
    """Gives Gemma's residual one entry that dwarfs the others, and norms that undo its effect."""
    embedding, massive = model.get_input_embeddings(), 2.0**18
    embedding.weight.data[:, 0] = massive / embedding.embed_scale
    norms = [model.model.norm]
    for block in decoder_blocks(model):
        norms += [block.input_layernorm, block.pre_feedforward_layernorm]
    for norm in norms:
        # Gemma stores each weight less one.
        norm.weight.data = (norm.weight.data + 1) * massive / embedding.embedding_dim**0.5 - 1
        norm.weight.data[0] = -1

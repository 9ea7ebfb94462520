//! The names of tensors in transformers and in GGUF.

use super::rope;

pub(super) const EMBEDDING: &str = "token_embd.weight";
pub(super) const HEAD: &str = "output.weight";
/// This matrix lies outside the blocks, but is loaded with the element type of theirs.
pub(super) const BLOCK_INPUTS_PROJECTION: &str = "per_layer_model_proj.weight";
const LAST_NORM: &str = "output_norm.weight";
const ROPE_FACTORS: [&str; 3] = [rope::DIVISORS, rope::LONG, rope::SHORT];
/// Every block that only predicts further tokens has this tensor.
pub(super) const NEXTN: &str = "nextn.eh_proj.weight";

/// The tensors outside the blocks: transformers' name, and the file's.
const OUTER: [(&str, &str); 6] = [
    ("embed_tokens.weight", EMBEDDING),
    ("lm_head.weight", HEAD),
    ("norm.weight", LAST_NORM),
    ("embed_tokens_per_layer.weight", "per_layer_token_embd.weight"),
    ("per_layer_model_projection.weight", BLOCK_INPUTS_PROJECTION),
    ("per_layer_projection_norm.weight", "per_layer_proj_norm.weight"),
];

/// The tensors of a block that are no weight or bias on both sides.
const PARAMETERS: [(&str, &str); 6] = [
    ("self_attn.sinks", "attn_sinks.weight"),
    ("linear_attn.A_log", "ssm_a"),
    ("linear_attn.dt_bias", "ssm_dt.bias"),
    ("router.scale", "ffn_gate_inp.scale"),
    ("router.per_expert_scale", "ffn_down_exps.scale"),
    ("layer_scalar", "layer_output_scale.weight"),
];

/// The modules of a block, which have a `.weight` and perhaps a `.bias`. Where a name comes twice,
/// the first that the file has is meant. An expert's number is left out, since the file stacks them.
const MODULES: [(&str, &str); 38] = [
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "post_attention_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
    ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
    ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
    ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("linear_attn.in_proj_qkv", "attn_qkv"),
    ("linear_attn.in_proj_z", "attn_gate"),
    ("linear_attn.in_proj_b", "ssm_beta"),
    ("linear_attn.in_proj_a", "ssm_alpha"),
    ("linear_attn.conv1d", "ssm_conv1d"),
    ("linear_attn.norm", "ssm_norm"),
    ("linear_attn.out_proj", "ssm_out"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.gate_up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.gate", "ffn_gate_inp"),
    ("router.proj", "ffn_gate_inp"),
    ("mlp.experts.gate_proj", "ffn_gate_exps"),
    ("mlp.experts.up_proj", "ffn_up_exps"),
    ("mlp.experts.down_proj", "ffn_down_exps"),
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
    ("per_layer_input_gate", "inp_gate"),
    ("per_layer_projection", "proj"),
    ("post_per_layer_input_norm", "post_norm"),
];

/// The modules into which the converter may join others, with those in the order of their rows.
pub(super) const JOINED: [(&str, &[&str]); 4] = [
    ("attn_qkv", &["attn_q", "attn_k", "attn_v"]),
    ("attn_qkv_gate", &["attn_qkv", "attn_gate"]),
    ("ssm_beta_alpha", &["ssm_beta", "ssm_alpha"]),
    ("ffn_gate_up_exps", &["ffn_gate_exps", "ffn_up_exps"]),
];

/// A tensor's name in the file, in its pieces.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub block: Option<usize>,
    pub module: &'static str,
    /// It is `.weight`, `.bias` or empty.
    pub ending: &'a str,
    pub expert: Option<usize>,
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.block.map_or(Ok(()), |block| write!(to, "blk.{block}."))?;
        write!(to, "{}{}", self.module, self.ending)
    }
}

/// Splits a name that starts with a prefix and a number into that number and the rest.
fn numbered<'a>(name: &'a str, prefix: &str) -> Option<(usize, &'a str)> {
    let (number, rest) = name.strip_prefix(prefix)?.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

pub(super) fn split_ending(name: &str) -> Option<(&str, &str)> {
    [".weight", ".bias"].into_iter().find_map(|ending| Some((name.strip_suffix(ending)?, ending)))
}

/// Gives the names that one of transformers' tensors may have in the file.
pub(super) fn translate(name: &str) -> Vec<Name<'_>> {
    let find = |table: &[(&str, &'static str)], wanted: &str, block, ending, expert| {
        let found = table.iter().filter(|(theirs, _)| *theirs == wanted);
        found.map(|&(_, module)| Name { block, module, ending, expert }).collect()
    };
    let Some((block, name)) = numbered(name, "layers.") else {
        return find(&OUTER, name, None, "", None);
    };
    let Some((module, ending)) = split_ending(name) else {
        return find(&PARAMETERS, name, Some(block), "", None);
    };
    match numbered(module, "mlp.experts.") {
        Some((expert, rest)) => {
            find(&MODULES, &format!("mlp.experts.{rest}"), Some(block), ending, Some(expert))
        }
        None => find(&MODULES, module, Some(block), ending, None),
    }
}

/// Splits the name of a tensor of the file into its block's number and the rest.
pub(super) fn in_block(name: &str) -> Option<(usize, &str)> {
    numbered(name, "blk.")
}

/// Whether a tensor of the file is read at another time than the blocks, if at all.
pub(super) fn is_read_apart(name: &str) -> bool {
    [HEAD, LAST_NORM].contains(&name) || ROPE_FACTORS.contains(&name)
}

/// Whether a tensor of the file has a known meaning.
pub(super) fn is_known(name: &str) -> bool {
    let has = |table: &[(&str, &str)], name| table.iter().any(|it| it.1 == name);
    let Some((_, name)) = in_block(name) else {
        return has(&OUTER, name) || ROPE_FACTORS.contains(&name);
    };
    let is_module = |(name, _)| has(&MODULES, name) || JOINED.iter().any(|it| it.0 == name);
    has(&PARAMETERS, name) || split_ending(name).is_some_and(is_module)
}

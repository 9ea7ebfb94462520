//! Finds a quantised weight's parts, and checks that they fit each other and the config.

use safetensors::Dtype;

use super::method::{Method, Quantisation, Recipe, WHOLE};
use super::read::{FP4, SCALE_TYPES};
use super::{Form, Packed, Packing, Parts};
use crate::checkpoint::Levels;
use crate::checkpoint::tensors::store::{Entry, Store};

/// What is wrong with a weight, as the rest of a sentence that starts with its name.
type Fault = String;

impl Packed {
    pub fn find(store: &Store, weight: &str, quantisation: &Quantisation) -> Result<Self, Fault> {
        let parts = Parts::find(store, weight, quantisation.method)?;
        let mut recipes = quantisation.recipes.clone();
        if weight.ends_with(".weight") {
            return Ok(Self { experts: None, form: parts.form(store, &recipes)?, parts });
        }
        let experts = parts.codes.shape.first().copied().unwrap_or(0);
        let first = parts.of_expert(0, experts).filter(|it| it.groups.is_none());
        let first =
            first.ok_or_else(|| format!("has {}, which are no stack of experts", parts.list()))?;
        if let (Method::Fp8, &[rows, _]) = (quantisation.method, &first.codes.shape[..]) {
            // The gate and the up projection have one scale each.
            recipes.push(Recipe::floats(8, [(rows / 2).max(1), WHOLE]));
        }
        Ok(Self { experts: Some(experts), form: first.form(store, &recipes)?, parts })
    }
}

impl Parts {
    fn find(store: &Store, weight: &str, method: Method) -> Result<Self, Fault> {
        let module = weight.strip_suffix(".weight").unwrap_or(weight);
        let (stem, packing, codes, scales): (_, _, &[_], &[_]) = match method {
            Method::Awq => (module, Packing::Awq, &[".qweight"], &[".scales"]),
            Method::Gptq { lowers_zeros } => {
                (module, Packing::Gptq { lowers_zeros }, &[".qweight"], &[".scales"])
            }
            Method::Fp8 => (weight, Packing::Rows, &[""], &["_scale_inv", "_scale"]),
            Method::CompressedTensors => (weight, Packing::Rows, &["_packed", ""], &["_scale"]),
            Method::Mxfp4 => (weight, Packing::Blocks, &["_blocks"], &["_scales"]),
        };
        let optional = |endings: &[&str]| {
            endings.iter().find_map(|ending| store.entries.get(&format!("{stem}{ending}")).cloned())
        };
        let required = |endings: &[&str]| {
            optional(endings)
                .ok_or_else(|| format!("is quantised, but has no {stem}{}", endings[0]))
        };
        Ok(Self {
            packing,
            codes: required(codes)?,
            scales: required(scales)?,
            zeros: optional(&[".qzeros", "_zero_point"]),
            groups: optional(&[".g_idx", "_g_idx"]),
            divisor: optional(&["_global_scale"]),
            shape: optional(&["_shape"]),
        })
    }

    /// Describes the parts for a message.
    fn list(&self) -> String {
        let parts = [
            ("codes", Some(&self.codes)),
            ("scales", Some(&self.scales)),
            ("zeros", self.zeros.as_ref()),
            ("g_idx", self.groups.as_ref()),
            ("a global scale", self.divisor.as_ref()),
            ("a shape", self.shape.as_ref()),
        ];
        let describe = |(name, entry): (_, Option<&Entry>)| {
            entry.map(|it| format!("{name} {:?} {:?}", it.dtype, it.shape))
        };
        parts.into_iter().filter_map(describe).collect::<Vec<_>>().join(", ")
    }

    fn form(&self, store: &Store, recipes: &[Recipe]) -> Result<Form, Fault> {
        if self.codes.element().is_some() {
            return Err("has scales, but was saved without being compressed".into());
        }
        // Two sizes of group may give as many scales, and tools choose the one without a remainder.
        // A byte for each code fits any number of bits, and the most of them lose nothing.
        let merit = |form: &Form| (form.columns.is_multiple_of(form.block[1]), form.levels.bits());
        let fitting = recipes.iter().rev().filter_map(|recipe| self.fit(store, recipe));
        let Some(form) = fitting.max_by_key(merit) else {
            return Err(format!("has {}, which do not fit the quantization_config", self.list()));
        };
        let Some(groups) = &self.groups else { return Ok(form) };
        let groups = store.integers(groups).filter(|it| it.len() == form.columns);
        let groups = groups.ok_or("has a g_idx without one integer for each input")?;
        // compressed-tensors fills it with -1 until it has an order.
        if groups.iter().all(|&group| group == -1) {
            return Ok(form);
        }
        let count = form.grid()[1];
        if let Some(group) = groups.iter().find(|&&group| !(0..count as i64).contains(&group)) {
            return Err(format!("has {count} groups, but its g_idx names group {group}"));
        }
        let is_moved = |(column, &group): (usize, &i64)| group as usize != column / form.block[1];
        Ok(Form { is_scattered: groups.iter().enumerate().any(is_moved), ..form })
    }

    /// Gives what the parts amount to by one recipe, if they fit it.
    fn fit(&self, store: &Store, recipe: &Recipe) -> Option<Form> {
        let Recipe { bits, is_float, block, needs_zeros } = *recipe;
        let [rows, columns] = self.matrix_shape(store, recipe)?;
        if rows == 0 || columns == 0 {
            return None;
        }
        // Codes and zeros both count from the lowest level, so their difference needs no middle.
        let middle = if self.zeros.is_some() { 0 } else { 1 << (bits - 1) };
        let levels = match (is_float, bits) {
            (false, _) => Levels::Integers { bits: bits as u8, middle },
            (true, 4) => FP4,
            (true, _) => Levels::E4m3,
        };
        let block = [block[0].min(rows), block[1].min(columns)];
        let form = Form { rows, columns, levels, block, is_scattered: false };
        let zeros_fit = self.zeros.as_ref().map_or(!needs_zeros, |it| self.zeros_fit(it, &form));
        let is_number = |it: &Entry| it.element().is_some() && it.shape.iter().all(|&it| it == 1);
        // A byte is the exponent of a power of two, which only the formats of floats use.
        let scales_fit = SCALE_TYPES.contains(&self.scales.dtype)
            && (is_float || self.scales.element().is_some())
            && self.is_grid(&self.scales, &form);
        // NVFP4's scales mean nothing without their divisor.
        let needs_divisor = self.scales.dtype == Dtype::F8_E4M3;
        let divisor_fits = self.divisor.as_ref().map_or(!needs_divisor, is_number);
        (zeros_fit && scales_fit && divisor_fits).then_some(form)
    }

    /// The rows and columns that the codes have by this recipe.
    fn matrix_shape(&self, store: &Store, recipe: &Recipe) -> Option<[usize; 2]> {
        let kind = (self.codes.dtype, recipe.is_float, recipe.bits);
        match (self.packing, kind, &self.codes.shape[..]) {
            (_, _, shape) if shape.contains(&0) => None,
            (Packing::Awq, (Dtype::I32, ..), &[columns, words]) => Some([8 * words, columns]),
            (Packing::Gptq { .. }, (Dtype::I32, _, bits), &[words, rows]) => {
                (32 * words).is_multiple_of(bits).then_some([rows, 32 * words / bits])
            }
            (Packing::Blocks, (Dtype::U8, ..), &[rows, groups, 16]) => Some([rows, 32 * groups]),
            (Packing::Rows, (Dtype::U8, true, 4), &[rows, bytes]) => Some([rows, 2 * bytes]),
            (Packing::Rows, (Dtype::F8_E4M3, true, 8), &[rows, columns]) => Some([rows, columns]),
            (Packing::Rows, (Dtype::I8, false, _), &[rows, columns]) => Some([rows, columns]),
            (Packing::Rows, (Dtype::I32, false, bits), &[rows, words]) => {
                let &[own_rows, columns] = &store.integers(self.shape.as_ref()?)?[..] else {
                    return None;
                };
                let columns = usize::try_from(columns).ok()?;
                let fits =
                    own_rows == rows as i64 && columns.checked_mul(bits)?.div_ceil(32) == words;
                fits.then_some([rows, columns])
            }
            _ => None,
        }
    }

    /// Whether a tensor has one entry for each block.
    fn is_grid(&self, entry: &Entry, form: &Form) -> bool {
        let [rows, columns] = form.grid();
        match (self.packing, &entry.shape[..]) {
            (Packing::Awq | Packing::Gptq { .. }, shape) => shape == [columns, rows],
            (_, []) => [rows, columns] == [1, 1],
            (_, &[length]) => [rows, columns] == [length, 1],
            (_, shape) => shape == [rows, columns],
        }
    }

    fn zeros_fit(&self, zeros: &Entry, form: &Form) -> bool {
        let [rows, groups] = form.grid();
        let Levels::Integers { bits, .. } = form.levels else { return false };
        let words = (rows * usize::from(bits)).div_ceil(32);
        match (self.packing, zeros.dtype) {
            (Packing::Awq | Packing::Gptq { .. }, Dtype::I32) => zeros.shape == [groups, words],
            (Packing::Rows, Dtype::I32) => zeros.shape == [words, groups],
            (Packing::Rows, Dtype::I8) => self.is_grid(zeros, form),
            _ => false,
        }
    }
}

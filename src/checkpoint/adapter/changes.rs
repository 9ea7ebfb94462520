//! Sorts an adapter's tensors by the tensor of the model that they change.

use std::collections::BTreeMap;

use super::settings::Settings;
use crate::checkpoint::tensors::{Entry, Store, presented_name};

/// PEFT puts this before the name of a module in the model.
const WRAPPER: &str = "base_model.model.";
/// The modules that may stand around a text model.
const OUTER: [&str; 2] = ["model.", "language_model."];
/// The parts of a model that text does not pass through.
const OTHER_PARTS: [&str; 8] = [
    "audio_tower.",
    "embed_audio.",
    "embed_vision.",
    "mtp.",
    "multi_modal_projector.",
    "vision_model.",
    "vision_tower.",
    "visual.",
];

/// What a tensor of the adapter is to a tensor of the model.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    A,
    B,
    /// An embedding's factors, whose product is transposed.
    TableA,
    TableB,
    Lengths,
    BiasOfB,
    /// The model's own tensor, saved again.
    Saved,
    /// A copy that was trained in full, and that takes the place of the model's.
    Trained,
    /// That copy under its name in PEFT's wrapper, which some releases save too.
    Repeated,
}

/// How the name of a tensor ends after its module's, with the tensor of that module that it changes.
const ENDINGS: [(&str, &str, Role); 7] = [
    (".lora_A.weight", "weight", Role::A),
    (".lora_B.weight", "weight", Role::B),
    (".lora_embedding_A", "weight", Role::TableA),
    (".lora_embedding_B", "weight", Role::TableB),
    (".lora_magnitude_vector", "weight", Role::Lengths),
    (".lora_magnitude_vector.weight", "weight", Role::Lengths),
    (".lora_B.bias", "bias", Role::BiasOfB),
];

/// What an adapter does to one tensor of the model.
pub(super) struct Change {
    /// The shape that the model's tensor must have.
    pub shape: Vec<usize>,
    pub replacement: Option<Entry>,
    /// Whether the replacement is the model's own tensor, and so also a head that is tied to it.
    pub is_shared: bool,
    pub update: Option<Update>,
    /// The factor of the update.
    pub scale: f32,
}

pub(super) enum Update {
    /// The product `B A` is added. With `lengths`, as in DoRA, each row is then scaled to its own.
    Product {
        a: Entry,
        b: Entry,
        lengths: Option<Entry>,
    },
    /// The transpose of that product is added.
    TransposedProduct {
        a: Entry,
        b: Entry,
    },
    Vector(Entry),
}

/// Gives the changes by the names of [`Source`](crate::checkpoint::Source), or what is wrong.
pub(super) fn changes(
    store: &Store,
    settings: &Settings,
) -> Result<BTreeMap<String, Change>, String> {
    let mut targets = BTreeMap::<String, (&str, BTreeMap<Role, Entry>)>::new();
    for (name, entry) in &store.entries {
        let Some((module, field, role)) = parse(name.strip_prefix(WRAPPER).unwrap_or(name)) else {
            continue;
        };
        let mut inner = module;
        while let Some(rest) = OUTER.iter().find_map(|outer| inner.strip_prefix(outer)) {
            inner = rest;
        }
        let target = presented_name(&format!("{inner}.{field}"));
        if OTHER_PARTS.iter().any(|part| target.starts_with(part)) {
            continue;
        }
        if entry.element().is_none() || entry.shape.is_empty() || entry.shape.contains(&0) {
            return Err(format!("{name} is {:?} {:?}", entry.dtype, entry.shape));
        }
        if targets
            .entry(target)
            .or_insert((module, [].into()))
            .1
            .insert(role, entry.clone())
            .is_some()
        {
            return Err(format!("{name} is there under two names"));
        }
    }
    let change = |(target, (module, parts))| match Change::of(module, parts, settings) {
        Ok(change) => Ok((target, change)),
        Err(fault) => Err(format!("the tensors for {module} {fault}")),
    };
    targets.into_iter().map(change).collect()
}

/// Gives a tensor's module, the tensor of that module that it changes, and how. `None` for the
/// untrained twin that PEFT keeps beside a trained copy and does not use.
fn parse(name: &str) -> Option<(&str, &str, Role)> {
    for (ending, field, role) in ENDINGS {
        if let Some(module) = name.strip_suffix(ending) {
            return Some((module, field, role));
        }
    }
    let (module, field) = name.rsplit_once('.').unwrap_or(("", name));
    match module.rsplit_once('.') {
        Some((_, "original_module")) => None,
        Some((module, "base_layer")) => Some((module, field, Role::Saved)),
        Some((module, "modules_to_save")) => Some((module, field, Role::Repeated)),
        _ => Some((module, field, Role::Trained)),
    }
}

impl Change {
    fn of(
        module: &str,
        mut parts: BTreeMap<Role, Entry>,
        settings: &Settings,
    ) -> Result<Self, String> {
        let mut take = |role| parts.remove(&role);
        let (trained, saved) = (take(Role::Trained).or(take(Role::Repeated)), take(Role::Saved));
        let is_shared = trained.is_none();
        let replacement = trained.or(saved);
        let factors = [Role::A, Role::B, Role::TableA, Role::TableB].map(&mut take);
        let update = match (factors, take(Role::Lengths), take(Role::BiasOfB)) {
            ([None, None, None, None], None, None) => None,
            ([None, None, None, None], None, Some(bias)) if settings.has_biases => {
                Some(Update::Vector(bias))
            }
            ([Some(a), Some(b), None, None], lengths, None)
                if lengths.is_some() == settings.is_dora =>
            {
                Some(Update::Product { a, b, lengths })
            }
            ([None, None, Some(_), Some(_)], ..) if settings.is_dora => {
                return Err("are DoRA on an embedding, which is not supported".into());
            }
            ([None, None, Some(a), Some(b)], None, None) => {
                Some(Update::TransposedProduct { a, b })
            }
            _ => return Err("are not those that the adapter's config implies".into()),
        };
        let rank = settings.rank(module);
        let of_update = |it: &Update| it.shape(rank).ok_or(format!("are not of rank {rank}"));
        let mut shapes =
            update.as_ref().map(of_update).transpose()?.into_iter().collect::<Vec<_>>();
        shapes.extend(replacement.as_ref().map(|it| it.shape.clone()));
        shapes.dedup();
        let [shape] = shapes.try_into().map_err(|it| format!("differ in shape: {it:?}"))?;
        Ok(Self { shape, replacement, is_shared, update, scale: settings.scale(module) })
    }
}

impl Update {
    /// The shape of what is added, if the factors fit each other and this rank.
    fn shape(&self, rank: f64) -> Option<Vec<usize>> {
        let product = |a: &Entry, b: &Entry| match (&b.shape[..], &a.shape[..]) {
            (&[rows, left], &[right, columns]) if left == right && left as f64 == rank => {
                Some([rows, columns])
            }
            _ => None,
        };
        match self {
            Self::Product { a, b, lengths } => {
                let [rows, columns] = product(a, b)?;
                // Early releases of PEFT saved the lengths as a matrix of one row.
                let fit = |it: &Entry| it.shape == [rows] || it.shape == [1, rows];
                lengths.as_ref().is_none_or(fit).then(|| vec![rows, columns])
            }
            Self::TransposedProduct { a, b } => {
                product(a, b).map(|[rows, columns]| vec![columns, rows])
            }
            Self::Vector(bias) => (bias.shape.len() == 1 && rank > 0.0).then(|| bias.shape.clone()),
        }
    }
}

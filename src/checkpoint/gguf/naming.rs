//! What the names of GGUF files say, by llama.cpp's conventions.

const EXTENSION: &str = ".gguf";

/// A file with one of these in its name goes with a model, and is none itself.
const COMPANIONS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];

pub(crate) fn is_gguf(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(EXTENSION)
}

/// The name of one file of a split model, such as `model-00002-of-00003.gguf`.
pub(super) struct SplitName<'a> {
    stem: &'a str,
    /// It counts from 1.
    number: usize,
    pub count: usize,
}

impl<'a> SplitName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (rest, count) = name.strip_suffix(EXTENSION)?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let parse = |digits: &str| digits.parse().ok().filter(|_| digits.len() == 5);
        Some(Self { stem, number: parse(number)?, count: parse(count)? })
    }

    /// The name of the model's file with this number.
    pub fn sibling(&self, number: usize) -> String {
        format!("{}-{number:05}-of-{:05}{EXTENSION}", self.stem, self.count)
    }
}

/// Lists a file and, if its name is that of a split model's part, the other parts beside it.
#[cfg(feature = "cli")]
pub(crate) fn with_other_parts(path: std::path::PathBuf) -> Vec<std::path::PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some(split) = SplitName::parse(&name) else { return vec![path.clone()] };
    let others = (1..=split.count).filter(|&number| number != split.number);
    let others = others.map(|number| path.with_file_name(split.sibling(number)));
    others.filter(|it| it.is_file()).chain([path.clone()]).collect()
}

/// Picks the first file of each model from these paths, in alphabetical order.
pub(in crate::checkpoint) fn models(paths: &[String]) -> Vec<&str> {
    let is_model = |path: &&str| {
        let name = path.rsplit('/').next().unwrap_or(path);
        is_gguf(name)
            && !COMPANIONS.iter().any(|it| name.contains(it))
            && SplitName::parse(name).is_none_or(|it| it.number == 1)
    };
    let mut models = Vec::from_iter(paths.iter().map(String::as_str).filter(is_model));
    models.sort_unstable();
    models
}

/// Finds the model whose path has `quant` as a whole word, in any letter case. So `F16` does not
/// find `BF16`, nor `Q4_K` `Q4_K_M`.
#[cfg(feature = "hub")]
pub(in crate::checkpoint) fn with_quant<'a>(paths: &'a [String], quant: &str) -> Option<&'a str> {
    let quant = quant.to_ascii_lowercase();
    models(paths).into_iter().find(|path| {
        let path = format!("/{}", path.to_ascii_lowercase());
        path.match_indices(&quant).any(|(at, _)| {
            let after = &path[at + quant.len()..];
            path[..at].ends_with(['-', '.', '/']) && after.starts_with(['-', '.'])
        })
    })
}

/// Lists what can follow the colon of an id: for each model its last word if that finds it, and
/// else its path.
#[cfg(feature = "hub")]
pub(in crate::checkpoint) fn quants(paths: &[String]) -> Vec<&str> {
    let quant = |path| {
        let stem =
            SplitName::parse(path).map_or(&path[..path.len() - EXTENSION.len()], |it| it.stem);
        let word = stem.rsplit(['-', '.', '/']).next();
        word.filter(|word| with_quant(paths, word) == Some(path)).unwrap_or(path)
    };
    models(paths).into_iter().map(quant).collect()
}

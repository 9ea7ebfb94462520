//! Semantic entropy: how many different things a question's samples say.

use gramlens_judge::{Judge, normalized};

/// Computes the entropy, in nats, of the shares of the samples that mean the same: those that are
/// equal after normalising, and those that a judging model finds to entail each other.
pub(crate) fn semantic_entropy(
    question: &str,
    samples: &[String],
    judge: &Judge,
) -> Result<f64, String> {
    entropy(samples, |pairs| judge.entailments(question, pairs))
}

/// Clusters the samples, and returns the entropy of the clusters. `entails` says of each pair
/// whether its first implies its second.
fn entropy(
    samples: &[String],
    entails: impl Fn(&[[&str; 2]]) -> Result<Vec<bool>, String>,
) -> Result<f64, String> {
    // Normalising leaves nothing of some answers, such as the option A.
    let form =
        |text: &str| Some(normalized(text)).filter(|it| !it.is_empty()).ok_or(text.to_owned());
    let forms: Vec<_> = samples.iter().map(|it| form(it.trim())).collect();
    let (mut firsts, mut clusters) = (Vec::<&str>::new(), Vec::<usize>::new());
    for (at, sample) in samples.iter().enumerate() {
        let cluster = match forms[..at].iter().position(|earlier| *earlier == forms[at]) {
            Some(equal) => clusters[equal],
            None => {
                let pairs = firsts.iter().flat_map(|&first| [[first, sample], [sample, first]]);
                let entailed = entails(&Vec::from_iter(pairs))?;
                entailed.chunks(2).position(|both| both == [true; 2]).unwrap_or(firsts.len())
            }
        };
        if cluster == firsts.len() {
            firsts.push(sample);
        }
        clusters.push(cluster);
    }
    // In order of size, so that equal sizes give equal bits, and tie.
    let size = |cluster| clusters.iter().filter(|&&it| it == cluster).count();
    let mut sizes: Vec<_> = (0..firsts.len()).map(size).collect();
    sizes.sort_unstable();
    let shares = sizes.into_iter().map(|size| size as f64 / samples.len() as f64);
    Ok(shares.map(|share| -share * share.ln()).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(text: &str) -> Vec<String> {
        text.split('|').map(String::from).collect()
    }

    #[test]
    fn spellings_of_one_answer_are_one_cluster() {
        for (text, bits) in [
            ("Lima|lima.|the LIMA|Lima", 0.0),
            ("Lima|Quito|lima|Cusco", 1.5),
            ("A|B|C|D", 2.0),
            ("A|A|+|+", 1.0),
        ] {
            let entropy = semantic_entropy("?", &samples(text), &Judge::Match).unwrap();
            assert!((entropy - bits * 2f64.ln()).abs() < 1e-12, "{text}: {entropy}");
        }
    }

    #[test]
    fn only_answers_that_entail_each_other_share_a_cluster() {
        let entails = |&[first, second]: &[&str; 2]| {
            let is_us = |it| ["USA", "America"].contains(&it);
            is_us(second) && (is_us(first) || first == "Ohio")
        };
        let judge = |pairs: &[[&str; 2]]| Ok(pairs.iter().map(entails).collect());
        let found = entropy(&samples("USA|Ohio|America|Peru"), judge).unwrap();
        assert!((found - 1.5 * 2f64.ln()).abs() < 1e-12, "{found}");
    }
}

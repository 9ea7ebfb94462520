//! Refuses a network whose training would not fit in memory. A failed allocation cannot be caught,
//! and ends the process without a word of the cause.

use std::fs;
use std::hint::black_box;

use anyhow::{Result, ensure};
use gramlens_probe::Network;

use super::model::PASS_ROWS;

/// Training holds each weight so many times: at its start, now and at its best, as AdamW's two
/// moments, and as gradients while they are added up.
const COPIES: usize = 9;
/// A step of AdamW makes so many temporary copies of one tensor.
const TEMPORARIES: usize = 10;
/// A pass keeps so many vectors as wide as the network for each row: in a dense layer, and in a
/// transformer's block. A block also keeps so many matrices of attention for each head.
const LAYER_VECTORS: usize = 4;
const BLOCK_VECTORS: usize = 60;
const ATTENTION_MATRICES: usize = 8;

/// This is the size of what a network is trained on.
#[derive(Clone, Copy)]
pub struct Workload {
    /// This is the width of a state.
    pub width: usize,
    pub examples: usize,
    /// The longest example has so many vectors.
    pub vectors: usize,
}

impl Workload {
    /// No training is smaller, so this refuses a network before the states are known.
    pub const LEAST: Self = Self { width: 1, examples: 1, vectors: 1 };

    pub fn check(self, network: &Network) -> Result<()> {
        let bytes = self.bytes(network);
        ensure!(
            has_room(bytes),
            "training this {} takes about {:.1} GB of memory, which is more than there is: lower \
             --width or --depth",
            network.architecture(),
            bytes as f64 / 1e9
        );
        Ok(())
    }

    fn bytes(self, network: &Network) -> usize {
        let rows = |each: usize| (self.examples * each).min(PASS_ROWS);
        let pass = match (network, network.encoder()) {
            (_, Some(encoder)) => {
                let attention = ATTENTION_MATRICES * encoder.heads * self.vectors;
                rows(self.vectors) * encoder.blocks * (BLOCK_VECTORS * encoder.width + attention)
            }
            (Network::Mlp { hidden, .. }, _) => {
                rows(1) * LAYER_VECTORS * hidden.iter().sum::<usize>()
            }
            _ => 0,
        };
        let sizes: Vec<usize> =
            network.tensors(self.width).values().map(|shape| shape.iter().product()).collect();
        let (all, largest) = (sizes.iter().sum::<usize>(), sizes.iter().max().unwrap_or(&0));
        size_of::<f32>() * (COPIES * all + TEMPORARIES * largest + pass)
    }
}

/// Reserving touches no page, and finds the limits of the process. Linux promises more than it
/// has, so its free memory and a container's limit are read as well.
fn has_room(bytes: usize) -> bool {
    let number = |path, label| {
        let text = fs::read_to_string(path).ok()?;
        text.split_once(label)?.1.split_whitespace().next()?.parse::<usize>().ok()
    };
    let limits = [
        number("/proc/meminfo", "MemAvailable:").map(|kibibytes| kibibytes << 10),
        number("/sys/fs/cgroup/memory.max", ""),
        number("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""),
    ];
    let mut room = Vec::<u8>::new();
    let fits = limits.into_iter().flatten().all(|limit| bytes <= limit)
        && room.try_reserve_exact(bytes).is_ok();
    // The compiler may leave out an allocation that nothing reads.
    black_box(&room);
    fits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_networks_fit_and_the_largest_does_not() {
        let workload = Workload { width: 960, examples: 100, vectors: 20 };
        assert!(Network::defaults().iter().all(|network| workload.check(network).is_ok()));
        // Its 21 billion weights take 86 GB for each copy.
        let largest = Network::Transformer { width: 8192, layers: 32 };
        assert!(Workload::LEAST.bytes(&largest) > 4 * 86_000_000_000);
        let message = Workload { width: 1 << 22, ..workload }.check(&largest).unwrap_err();
        assert!(message.to_string().contains("lower --width or --depth"), "{message}");
    }
}

//! The one form to which every quantised format is read, without loss.
//!
//! A weight is a code of a few bits. The code stands for a level, and a group of neighbouring
//! weights in a row shares a scale and perhaps an offset:
//!
//! `value = scale * (level(code) - zero) - minimum`

/// The number of weights that share the outer factor of [`Scaling::Nested`].
pub(crate) const SUPERBLOCK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scheme {
    pub levels: Levels,
    /// The number of weights in a group, which is a multiple of 16. A row's last group may be
    /// shorter.
    pub group: usize,
    pub scaling: Scaling,
    pub offsets: Offsets,
}

/// What the codes stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Levels {
    /// A code has from 2 to 8 bits, and its level is `code - middle`.
    Integers { bits: u8, middle: u8 },
    /// A code has 4 bits, and is an index into these levels.
    Table([i8; 16]),
    /// A code is an 8-bit float, with four bits of exponent and no infinities.
    E4m3,
}

/// The narrowest form that holds a tensor's scales and minimums exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scaling {
    F16,
    F32,
    /// An i8 for each group, times an f16 for each [`SUPERBLOCK`], as in GGUF's K-quants.
    Nested,
}

/// What a group has beside its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Offsets {
    None,
    /// A level that stands for zero, as in GPTQ and AWQ.
    Zeros,
    /// A value that is subtracted after scaling.
    Minimums,
}

impl Levels {
    /// The number of bits in a code.
    pub fn bits(self) -> usize {
        match self {
            Self::Integers { bits, .. } => bits.into(),
            Self::Table(_) => 4,
            Self::E4m3 => 8,
        }
    }

    pub fn of(self, code: u8) -> f32 {
        match self {
            Self::Integers { middle, .. } => f32::from(code) - f32::from(middle),
            Self::Table(levels) => levels[usize::from(code)].into(),
            Self::E4m3 if code & 0x7f == 0x7f => f32::NAN,
            Self::E4m3 => {
                // Its bits, moved to an f16's places, are the same number 2⁸ times too small.
                let bits = u16::from(code & 0x80) << 8 | u16::from(code & 0x7f) << 7;
                half::f16::from_bits(bits).to_f32() * 256.0
            }
        }
    }
}

/// The scales of a row's groups, or their minimums.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Factors {
    /// One for each group, or with [`Scaling::Nested`] one for each [`SUPERBLOCK`].
    pub values: Vec<f32>,
    /// With [`Scaling::Nested`], one for each group.
    pub multiples: Vec<i8>,
}

impl Factors {
    fn new(scheme: Scheme, columns: usize) -> Self {
        let groups = columns.div_ceil(scheme.group);
        let (values, multiples) = match scheme.scaling {
            Scaling::F16 | Scaling::F32 => (groups, 0),
            Scaling::Nested => (columns.div_ceil(SUPERBLOCK), groups),
        };
        Self { values: vec![0.0; values], multiples: vec![0; multiples] }
    }

    pub fn of_group(&self, scheme: Scheme, group: usize) -> f32 {
        match scheme.scaling {
            Scaling::F16 | Scaling::F32 => self.values[group],
            Scaling::Nested => {
                self.values[group * scheme.group / SUPERBLOCK] * f32::from(self.multiples[group])
            }
        }
    }
}

/// One row, unpacked. The lists that its scheme has no use for are empty.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuantisedRow {
    /// One code for each column.
    pub codes: Vec<u8>,
    pub scales: Factors,
    pub minimums: Factors,
    pub zeros: Vec<u8>,
}

impl QuantisedRow {
    /// Makes a row whose values are all zero.
    pub fn new(scheme: Scheme, columns: usize) -> Self {
        let factors = Factors::new(scheme, columns);
        let zeros =
            if scheme.offsets == Offsets::Zeros { columns.div_ceil(scheme.group) } else { 0 };
        let has_minimums = scheme.offsets == Offsets::Minimums;
        Self {
            codes: vec![0; columns],
            minimums: if has_minimums { factors.clone() } else { Factors::default() },
            scales: factors,
            zeros: vec![0; zeros],
        }
    }

    pub fn values(&self, scheme: Scheme) -> impl Iterator<Item = f32> {
        self.codes.chunks(scheme.group).enumerate().flat_map(move |(group, codes)| {
            let scale = self.scales.of_group(scheme, group);
            let (zero, minimum) = match scheme.offsets {
                Offsets::None => (0.0, 0.0),
                Offsets::Zeros => (self.zeros[group].into(), 0.0),
                Offsets::Minimums => (0.0, self.minimums.of_group(scheme, group)),
            };
            codes.iter().map(move |&code| scale * (scheme.levels.of(code) - zero) - minimum)
        })
    }
}

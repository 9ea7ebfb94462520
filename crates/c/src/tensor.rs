//! A host's tensors, as views.

use std::ffi::c_void;

use gramlens::{Device, Element, View};

use crate::arguments::{one, refuse};
use crate::error::Result;

/// The values are float32.
pub const GRAMLENS_F32: u32 = 0;
/// The values are float16.
pub const GRAMLENS_F16: u32 = 1;
/// The values are bfloat16.
pub const GRAMLENS_BF16: u32 = 2;

/// Values on the observer's device. Its leading axes are [rows], or [batch, tokens] if it is padded.
#[repr(C)]
pub struct gramlens_tensor {
    /// The address of the first value.
    pub data: *const c_void,
    /// GRAMLENS_F32, GRAMLENS_F16 or GRAMLENS_BF16.
    pub element: u32,
    /// The number of axes, from 1 to 4.
    pub rank: u32,
    /// The length of each axis, the slowest first.
    pub shape: [usize; 4],
    /// The values from one entry of each axis to the next. All zeros stand for no gaps.
    pub strides: [usize; 4],
}

/// Needs the library's contract, by which a tensor's values are valid on the observer's device.
pub(crate) unsafe fn view<'a>(
    name: &str,
    tensor: *const gramlens_tensor,
    device: Device,
) -> Result<View<'a>> {
    // SAFETY: the caller's promise.
    let &gramlens_tensor { data, element, rank, shape, mut strides } =
        unsafe { one(name, tensor) }?;
    let element = match element {
        GRAMLENS_F32 => Element::F32,
        GRAMLENS_F16 => Element::F16,
        GRAMLENS_BF16 => Element::Bf16,
        _ => return refuse(name, "has an element that is none of the three constants"),
    };
    let rank @ 1..=4 = rank as usize else { return refuse(name, "must have from 1 to 4 axes") };
    if strides == [0; 4] {
        let after = |axis| shape[..rank].iter().skip(axis + 1).copied();
        strides = std::array::from_fn(|axis| after(axis).fold(1, usize::saturating_mul));
    }
    // SAFETY: the caller's promise.
    unsafe { View::from_raw(device, data, element, &shape[..rank], &strides[..rank]) }
}

//! Borrowed tensors, and the checks that make them safe to read.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

use half::{bf16, f16};

use super::refuse;
use crate::backend::Foreign;
use crate::backend::cuda::CallerStream;
use crate::checkpoint::Element;
use crate::error::Result;
use crate::spec::Device;

mod sealed {
    pub trait Sealed {
        const ELEMENT: crate::Element;
    }
}

/// What a [`View`] can hold: `f32`, and the `half` crate's `bf16` and `f16`.
pub trait Scalar: sealed::Sealed {}

impl<T: sealed::Sealed> Scalar for T {}

impl sealed::Sealed for f32 {
    const ELEMENT: Element = Element::F32;
}

impl sealed::Sealed for bf16 {
    const ELEMENT: Element = Element::Bf16;
}

impl sealed::Sealed for f16 {
    const ELEMENT: Element = Element::F16;
}

/// Whatever must live for as long as a view does.
pub(crate) trait Guard {}

impl<T> Guard for T {}

/// A borrowed tensor, in host or device memory.
///
/// Its leading axes are the step's rows: one if they are packed, or `[batch, tokens]` if they are
/// padded. Row `b * tokens + t` is then token t of batch entry b. Strides count elements, so a
/// transposed tensor or a part of a fused one needs no copy.
#[derive(Clone)]
pub struct View<'a> {
    address: *const u8,
    element: Element,
    device: Device,
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// The stream that writes it, if that is known.
    pub(crate) stream: Option<CallerStream>,
    #[cfg_attr(not(feature = "candle"), allow(dead_code, reason = "only candle's views have one"))]
    pub(crate) guard: Option<Rc<dyn Guard + 'a>>,
    memory: PhantomData<&'a [u8]>,
}

/// Counts the elements from a tensor's first to its last, if that is a size that memory can have.
fn extent(shape: &[usize], strides: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len))?;
    let mut steps = shape.iter().zip(strides);
    let extent = steps
        .try_fold(1usize, |sum, (len, &stride)| sum.checked_add((len - 1).checked_mul(stride)?));
    extent.filter(|&it| it <= isize::MAX as usize / size_of::<f32>())
}

/// Gives the strides of a tensor without gaps, whose last axis is the fastest.
pub(crate) fn row_major(shape: &[usize]) -> Vec<usize> {
    let after =
        |axis: usize| shape[axis + 1..].iter().fold(1, |n: usize, &it| n.saturating_mul(it));
    (0..shape.len()).map(after).collect()
}

impl<'a> View<'a> {
    /// Borrows all of `values`, in row-major order.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`](crate::Error::Usage) if the shape has another number of elements.
    pub fn new<T: Scalar>(values: &'a [T], shape: &[usize]) -> Result<Self> {
        let strides = row_major(shape);
        if extent(shape, &strides) != Some(values.len()) {
            return refuse(format!("{} values do not have the shape {shape:?}", values.len()));
        }
        Self::strided(values, shape, &strides)
    }

    /// Borrows a tensor with these strides that starts at the first of `values`.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`](crate::Error::Usage) if it would reach past the last.
    pub fn strided<T: Scalar>(values: &'a [T], shape: &[usize], strides: &[usize]) -> Result<Self> {
        Self::check_within(values.len(), shape, strides)?;
        // SAFETY: the view stays within `values`, which it borrows.
        unsafe { Self::from_raw(Device::Cpu, values.as_ptr().cast(), T::ELEMENT, shape, strides) }
    }

    /// Borrows memory on `device`, which is [`Device::Cpu`] or a [`Device::Cuda`].
    ///
    /// # Safety
    ///
    /// Every element within the shape is initialised memory of that device. Host memory stays as it
    /// is while the view lives. Device memory is written by work that the observer's stream has
    /// queued or waited for, and is changed or freed only behind the observer's call on that stream.
    ///
    /// # Errors
    ///
    /// [`Error::Usage`](crate::Error::Usage) if the address is null or misaligned, or if the
    /// strides do not fit the shape.
    pub unsafe fn from_raw(
        device: Device,
        address: *const c_void,
        element: Element,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let extent = extent(shape, strides).filter(|_| shape.len() == strides.len());
        let Some(extent) = extent else {
            return refuse(format!("no tensor has the shape {shape:?} and strides {strides:?}"));
        };
        if extent > 0 && (address.is_null() || !address.addr().is_multiple_of(element.bytes())) {
            return refuse(format!("{address:p} is no address of {element:?} values"));
        }
        // An axis of one entry may have any stride, which would hide that rows are aligned.
        let strides = shape.iter().zip(strides).map(|(&len, &it)| if len > 1 { it } else { 0 });
        Ok(Self {
            address: address.cast(),
            element,
            device,
            shape: shape.into(),
            strides: strides.collect(),
            stream: None,
            guard: None,
            memory: PhantomData,
        })
    }

    pub(crate) fn check_within(len: usize, shape: &[usize], strides: &[usize]) -> Result<()> {
        if extent(shape, strides).is_some_and(|extent| extent <= len) {
            return Ok(());
        }
        refuse(format!("the shape {shape:?} with strides {strides:?} reaches past {len} values"))
    }

    pub(crate) fn device_of(stream: Option<CallerStream>) -> Device {
        stream.map_or(Device::Cpu, |it| Device::Cuda(it.ordinal()))
    }

    /// Checks the view for an observer on `stream`, or else on the CPU, and gives it as a backend
    /// reads it. `inner` is the shape of a row: its columns, or its heads and their columns. Also
    /// gives whether the rows are padded.
    pub(super) fn foreign(
        &self,
        name: &str,
        inner: &[usize],
        stream: Option<CallerStream>,
    ) -> Result<(Foreign<'_>, bool)> {
        let device = Self::device_of(stream);
        if self.device != device {
            return refuse(format!("{name} are on {}, and the observer on {device}", self.device));
        }
        if self.stream.is_some() && self.stream != stream {
            return refuse(format!("{name} belong to another stream than the observer's"));
        }
        let leading = self.shape.strip_suffix(inner).map(<[usize]>::len);
        let Some(leading @ (1 | 2)) = leading else {
            let inner = format!("{inner:?}").replace('[', "");
            return refuse(format!(
                "{name} have the shape {:?}, not [rows, {inner} or [batch, tokens, {inner}",
                self.shape
            ));
        };
        let four = |axes: &[usize], filler| {
            let mut all = [filler; 4];
            all[2 - leading..2].copy_from_slice(&axes[..leading]);
            all[4 - inner.len()..].copy_from_slice(&axes[leading..]);
            all
        };
        let (shape, strides) = (four(&self.shape, 1), four(&self.strides, 0));
        // SAFETY: these are the view's own elements, on the observer's device, and it is borrowed.
        Ok((unsafe { Foreign::new(self.address, self.element, shape, strides) }, leading == 2))
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("View");
        fields.field("device", &self.device).field("element", &self.element);
        fields.field("shape", &self.shape).field("strides", &self.strides).finish_non_exhaustive()
    }
}

/// What one block's attention computed its logits from, for the rows of a step.
#[derive(Clone, Debug)]
#[must_use]
pub struct Attention<'a> {
    pub(super) queries: View<'a>,
    pub(super) keys: View<'a>,
    pub(super) scale: Option<f32>,
    pub(super) window: usize,
    /// The log-sum-exp, with the natural logarithm of its base.
    pub(super) sums: Option<(View<'a>, f32)>,
}

impl<'a> Attention<'a> {
    /// Takes the queries and keys, both as `[rows, heads, head width]`, after any norm and the
    /// rotary embedding. The keys are those of this step's rows, not the cache.
    pub fn new(queries: View<'a>, keys: View<'a>) -> Self {
        Self { queries, keys, scale: None, window: usize::MAX, sums: None }
    }

    /// Sets the factor that multiplies the logits. The default is 1 / √(head width).
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Sets how many positions a token attends to, its own included. The default is all before it.
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// Adds log Σ exp(logit) as `[rows, heads]`, as FlashAttention gives it.
    pub fn log_sum_exp(self, sums: View<'a>) -> Self {
        Self { sums: Some((sums, 1.0)), ..self }
    }

    /// Adds the log-sum-exp in base 2, as FlashInfer gives it.
    pub fn log2_sum_exp(self, sums: View<'a>) -> Self {
        Self { sums: Some((sums, std::f32::consts::LN_2)), ..self }
    }
}

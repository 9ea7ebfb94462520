//! Tensors in DLPack's capsules. They are borrowed, so each capsule still frees its own.

use std::ffi::c_void;
use std::marker::PhantomData;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::checkpoint::Element;
use crate::error::{Error, Result};
use crate::observer::{View, row_major};
use crate::spec::Device;

/// This mirrors `DLTensor` in dlpack.h, with which a capsule's `DLManagedTensor` begins.
#[repr(C)]
struct Header {
    data: *const c_void,
    device_type: i32,
    device_id: i32,
    axes: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// The strides are null for row-major order.
    strides: *const i64,
    byte_offset: u64,
}

const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const FLOAT: u8 = 2;
const BRAIN_FLOAT: u8 = 4;

/// Unlike a [`View`], it can go where the GIL is released.
pub(super) struct Tensor<'a> {
    device: Device,
    address: usize,
    element: Element,
    shape: Vec<usize>,
    strides: Vec<usize>,
    capsule: PhantomData<&'a ()>,
}

fn refuse<T>(fault: &str) -> PyResult<T> {
    Err(Error::Usage(format!("a tensor {fault}")).into())
}

impl<'a> Tensor<'a> {
    pub fn new(capsule: &'a Bound<'_, PyCapsule>) -> PyResult<Self> {
        // SAFETY: by the protocol a capsule of this name holds a live `DLManagedTensor`.
        let header =
            unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Header>().as_ref() };
        let device = match header.device_type {
            CPU | PINNED => Device::Cpu,
            CUDA => Device::Cuda(header.device_id as usize),
            _ => return refuse("is neither on the CPU nor on a CUDA device"),
        };
        let element = match (header.type_code, header.bits, header.lanes) {
            (FLOAT, 32, 1) => Element::F32,
            (FLOAT, 16, 1) => Element::F16,
            (BRAIN_FLOAT, 16, 1) => Element::Bf16,
            _ => return refuse("is not of float32, bfloat16 or float16"),
        };
        let by_axis = |values: *const i64| -> PyResult<Vec<usize>> {
            // SAFETY: the shape, and the strides unless they are null, have a value for each axis.
            let value = |axis| usize::try_from(unsafe { *values.offset(axis as isize) });
            (0..header.axes).map(|it| value(it).or_else(|_| refuse("runs backwards"))).collect()
        };
        let shape = by_axis(header.shape)?;
        let strides =
            if header.strides.is_null() { row_major(&shape) } else { by_axis(header.strides)? };
        let address = header.data.expose_provenance() + header.byte_offset as usize;
        Ok(Self { device, address, element, shape, strides, capsule: PhantomData })
    }

    /// # Safety
    /// Nothing writes the tensor while the view lives, except in the order of the observer's stream.
    pub unsafe fn view(&self) -> Result<View<'a>> {
        let address = std::ptr::with_exposed_provenance(self.address);
        // SAFETY: the capsule keeps these elements alive, and the rest is the caller's promise.
        unsafe { View::from_raw(self.device, address, self.element, &self.shape, &self.strides) }
    }
}

//! The calling thread keeps its current context. The simulator sees the other half: a call that is
//! made outside our own context is a fault.

use std::ptr::{null_mut, without_provenance_mut};

use cudarc::driver::{result as driver, sys};
use gramlens::{Device, Engine, Observed, Observer, Request, Segment, Spec, Statistic, View};

use crate::harness::simulate;
use crate::runtime::{CallerStream, Element, Gpu, Pinned, Ptr};
use crate::{assert_product, open};

const FOREIGN: sys::CUcontext = without_provenance_mut(0xf00);

/// Runs `body` on a thread without a context, and then with someone else's. It is handed a check,
/// to call after each step.
fn with_each_context(body: impl Fn(&dyn Fn(&str))) {
    simulate(&[("GPU_SIM_CHECKS", "0")], || {
        for context in [None, Some(FOREIGN)] {
            // SAFETY: the simulator takes any handle, and reads nothing through it.
            unsafe { driver::ctx::set_current(context.unwrap_or(null_mut())) }.unwrap();
            body(&|step| assert_eq!(driver::ctx::get_current(), Ok(context), "after {step}"));
        }
    })
    .assert_finished();
}

#[test]
fn every_call_and_drop_of_the_runtime_restores_it() {
    with_each_context(|check| {
        let gpu = open();
        check("opening");
        let (mut buffer, mut pinned) = (gpu.upload(&[1f32; 4]).unwrap(), Pinned::<u8>::default());
        buffer.refit(&gpu, 8).unwrap();
        pinned.reserve(&gpu, 4).unwrap();
        gpu.check_owns(buffer.ptr().cast(), 0).unwrap();
        gpu.free_memory().unwrap();
        check("allocating");
        let launch = gpu.kernel("planted_nothing").block(4).arg(buffer.ptr());
        // SAFETY: it copies the buffer's first half to its second.
        unsafe { launch.arg(buffer.ptr().add(4)).launch() }.unwrap();
        assert_eq!(gpu.download(buffer.ptr(), 8), Ok(vec![1.0; 8]));
        assert_product(&gpu, Element::F32, |value| value);
        check("computing");
        let event = gpu.event(true).unwrap();
        gpu.record(&event).unwrap();
        event.wait().unwrap();
        event.seconds_since(&event).unwrap();
        check("timing");
        assert!(buffer.reserve(&gpu, usize::MAX).is_err());
        assert!(gpu.check_owns(Ptr::at(8), 0).is_err());
        // SAFETY: there is no such kernel.
        assert!(unsafe { gpu.kernel("absent").launch() }.is_err());
        check("failing");
        drop((gpu, buffer, pinned, event));
        check("dropping");
    });
}

#[test]
fn per_thread_stream_restores_it() {
    with_each_context(|check| {
        // SAFETY: the primary context and the per-thread stream are always there.
        let stream = unsafe { CallerStream::new(0, null_mut(), without_provenance_mut(2)) };
        let gpu = std::thread::spawn(move || Gpu::borrow(&stream).unwrap()).join().unwrap();
        gpu.synchronize().unwrap();
        check("changing threads");
    });
}

#[test]
fn engine_restores_it() {
    with_each_context(|check| {
        let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/models/llama");
        let engine = Engine::builder(model).device(Device::Cuda(0)).load().unwrap();
        check("loading");
        engine.score(&Request::tokens([5, 6, 7]), &Spec::default()).unwrap();
        check("scoring");
        drop(engine);
        check("dropping");
    });
}

#[test]
fn observer_restores_it() {
    with_each_context(|check| {
        let spec = Spec::default().statistics([Statistic::HiddenScore]);
        // SAFETY: the primary context and the default stream are always there.
        let builder = unsafe { Observer::builder(1, 16).cuda(0, null_mut(), null_mut()) };
        let mut observer = builder.spec(&spec).build().unwrap();
        check("building");
        let gpu = open();
        let states = gpu.upload(&[0.5f32; 16]).unwrap();
        let (address, element) = (states.ptr().as_raw(), gramlens::Element::F32);
        // SAFETY: the buffer holds one row, which has arrived.
        let view = unsafe { View::from_raw(Device::Cuda(0), address, element, &[1, 16], &[16, 1]) };
        observer.begin(&[Segment::new(0, 0..1, 0)]).unwrap();
        observer.states(0, &view.unwrap()).unwrap();
        observer.end().unwrap();
        check("a step");
        observer.score(&[Observed::new(0)]).unwrap().remove(0).unwrap();
        check("scoring");
        drop(observer);
        check("dropping");
    });
}

//! A missing wait between two streams is caught, and each way of waiting is accepted.

use std::ptr::{null_mut, without_provenance_mut};
use std::thread;

use cudarc::driver::result::stream::StreamKind;
use cudarc::driver::{result as driver, sys};

use crate::harness::simulate;
use crate::open;
use crate::runtime::{Buffer, CallerStream, Element, Gemm, Gpu, Pinned, Ptr};

const LEN: usize = 64;

/// One of a host program's streams. It lasts as long as the test's process.
#[derive(Clone, Copy)]
pub(super) struct Stream(usize);

impl Stream {
    pub const LEGACY: Self = Self(0);
    pub const PER_THREAD: Self = Self(2);

    pub fn non_blocking() -> Self {
        Self::create(StreamKind::NonBlocking)
    }

    pub fn blocking() -> Self {
        Self::create(StreamKind::Default)
    }

    fn create(kind: StreamKind) -> Self {
        enter_context();
        Self(driver::stream::create(kind).unwrap().addr())
    }

    pub fn handle(self) -> sys::CUstream {
        without_provenance_mut(self.0)
    }

    /// Queues its work on this stream. It is never dropped, because that would wait.
    pub fn gpu(self) -> &'static Gpu {
        // SAFETY: null stands for the primary context, and the stream is never destroyed.
        let stream = unsafe { CallerStream::new(0, null_mut(), self.handle().cast()) };
        Box::leak(Box::new(Gpu::borrow(&stream).unwrap()))
    }

    /// A new event at the end of the work queued so far.
    pub fn record(self) -> sys::CUevent {
        enter_context();
        let event = driver::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).unwrap();
        // SAFETY: neither the event nor the stream is ever destroyed.
        unsafe { driver::event::record(event, self.handle()) }.unwrap();
        event
    }

    pub fn wait_for(self, event: sys::CUevent) {
        enter_context();
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: as in `record`.
        unsafe { driver::stream::wait_event(self.handle(), event, flags) }.unwrap();
    }

    /// Copies `LEN` floats with a kernel.
    fn launch(self, from: Ptr<f32>, to: Ptr<f32>) {
        let launch = self.gpu().kernel("planted_nothing").block(LEN);
        // SAFETY: every pointer in this file has room for `LEN` floats.
        unsafe { launch.arg(from).arg(to).launch() }.unwrap();
    }
}

fn enter_context() {
    driver::init().unwrap();
    // SAFETY: the device is the driver's, and the context is never released.
    unsafe {
        let context = driver::primary_ctx::retain(driver::device::get(0).unwrap()).unwrap();
        driver::ctx::set_current(context).unwrap();
    }
}

/// Two non-blocking streams, and three neighbouring arrays that the host has filled and waited for.
struct Scene {
    first: Stream,
    second: Stream,
    buffer: Buffer<f32>,
    x: Ptr<f32>,
    y: Ptr<f32>,
    z: Ptr<f32>,
}

impl Scene {
    fn new() -> Self {
        let buffer = open().upload(&[1f32; 3 * LEN]).unwrap();
        let [x, y, z] = [0, 1, 2].map(|array| buffer.ptr().add(array * LEN));
        Self { first: Stream::non_blocking(), second: Stream::non_blocking(), buffer, x, y, z }
    }

    /// One stream writes `y` and another reads it, with `between` between them.
    fn hand_over(&self, writer: Stream, reader: Stream, between: impl FnOnce()) {
        writer.launch(self.x, self.y);
        between();
        reader.launch(self.y, self.z);
    }

    /// Reads `x` and `y` as 8 × 8 matrices, and writes `z`.
    fn multiply(&self, stream: Stream) {
        let gemm = Gemm::plain(Element::F32, [8; 3], [self.x.cast(), self.y.cast()], self.z);
        // SAFETY: each array has 64 floats.
        unsafe { stream.gpu().gemm(gemm) }.unwrap();
    }
}

fn assert_race(details: &[&str], body: impl FnOnce(&mut Scene)) {
    simulate(&[], || body(&mut Scene::new())).assert_fault("race between streams", details);
}

fn assert_no_race(body: impl FnOnce(&Scene)) {
    simulate(&[], || body(&Scene::new())).assert_finished();
}

/// The report of a race in `Scene::hand_over`.
const READ_OF_Y: &str = "reads offset 256 of an allocation of 768 bytes";

#[test]
fn read_after_write() {
    assert_race(&[READ_OF_Y, "planted_nothing on non-blocking stream", "wrote"], |it| {
        it.hand_over(it.first, it.second, || {});
    });
}

#[test]
fn write_after_read() {
    assert_race(&["writes offset 0", " read with no wait"], |it| {
        it.first.launch(it.x, it.y);
        it.second.launch(it.z, it.x);
    });
}

#[test]
fn write_after_write_of_one_float() {
    assert_race(&["an upload on", "writes offset 508", " wrote with no wait"], |it| {
        it.first.launch(it.x, it.y);
        // SAFETY: the float lies in `y`, and the source is a constant.
        unsafe { it.second.gpu().upload_async(it.y.add(LEN - 1), &[0.0]) }.unwrap();
    });
}

#[test]
fn product_after_upload() {
    assert_race(&["a product on", READ_OF_Y, "which an upload on"], |it| {
        // SAFETY: `y` has room, and the source is a constant.
        unsafe { it.first.gpu().upload_async(it.y, &[0.0; LEN]) }.unwrap();
        it.multiply(it.second);
    });
}

#[test]
fn download_after_product() {
    assert_race(&["a download on", "reads offset 512", "which a product on"], |it| {
        it.multiply(it.first);
        it.second.gpu().download(it.z, LEN).unwrap();
    });
}

#[test]
fn copy_after_launch() {
    assert_race(&["a copy on", READ_OF_Y], |it| {
        it.first.launch(it.x, it.y);
        it.buffer.refit(it.second.gpu(), 4 * LEN).unwrap();
    });
}

#[test]
fn race_behind_later_work() {
    assert_race(&[READ_OF_Y], |it| {
        it.first.launch(it.x, it.y);
        it.first.launch(it.x, it.z);
        it.second.gpu().download(it.y, 1).unwrap();
    });
}

#[test]
fn event_recorded_too_early() {
    assert_race(&[READ_OF_Y], |it| {
        let event = it.first.record();
        it.hand_over(it.first, it.second, || it.second.wait_for(event));
    });
}

#[test]
fn wait_in_the_wrong_direction() {
    assert_race(&[READ_OF_Y], |it| {
        it.hand_over(it.first, it.second, || it.first.wait_for(it.second.record()));
    });
}

#[test]
fn host_waits_for_the_wrong_stream() {
    assert_race(&[READ_OF_Y], |it| {
        it.hand_over(it.first, it.second, || it.second.gpu().synchronize().unwrap());
    });
}

#[test]
fn non_blocking_stream_does_not_wait_for_the_legacy_stream() {
    assert_race(&[READ_OF_Y, "on the legacy stream wrote"], |it| {
        it.hand_over(Stream::LEGACY, it.second, || {});
    });
}

#[test]
fn legacy_stream_does_not_wait_for_a_non_blocking_stream() {
    assert_race(&["on the legacy stream reads"], |it| {
        it.hand_over(it.first, Stream::LEGACY, || {});
    });
}

#[test]
fn blocking_streams_do_not_wait_for_each_other() {
    assert_race(&[READ_OF_Y, "on blocking stream"], |it| {
        it.hand_over(Stream::blocking(), Stream::blocking(), || {});
    });
}

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    assert_race(&[READ_OF_Y, "on per-thread stream"], |&mut Scene { x, y, z, .. }| {
        thread::spawn(move || Stream::PER_THREAD.launch(x, y)).join().unwrap();
        Stream::PER_THREAD.launch(y, z);
    });
}

#[test]
fn shared_reads_and_neighbouring_writes_need_no_wait() {
    assert_no_race(|it| {
        it.first.launch(it.x, it.y);
        it.second.launch(it.x, it.z);
    });
}

#[test]
fn events_order_streams_directly_and_through_a_third() {
    assert_no_race(|it| {
        it.hand_over(it.first, it.second, || it.second.wait_for(it.first.record()));
        it.hand_over(it.second, it.first, || {
            let third = Stream::non_blocking();
            third.wait_for(it.second.record());
            it.first.wait_for(third.record());
        });
    });
}

#[test]
fn each_wait_of_the_host_orders_streams() {
    assert_no_race(|it| {
        let waits: [&dyn Fn(Stream); 4] = [
            &|stream| stream.gpu().synchronize().unwrap(),
            // SAFETY: the event is never destroyed.
            &|stream| unsafe { driver::event::synchronize(stream.record()) }.unwrap(),
            &|stream| drop(stream.gpu().download(it.x, 1).unwrap()),
            &|_| {
                enter_context();
                driver::ctx::synchronize().unwrap();
            },
        ];
        // Each round's writer is the last one's reader.
        for (wait, [writer, reader]) in
            waits.iter().zip([[it.first, it.second], [it.second, it.first]].iter().cycle())
        {
            it.hand_over(*writer, *reader, || wait(*writer));
        }
    });
}

#[test]
fn legacy_stream_and_blocking_streams_wait_for_each_other() {
    assert_no_race(|it| {
        for stream in [Stream::blocking(), Stream::PER_THREAD] {
            it.hand_over(Stream::LEGACY, stream, || {});
            it.hand_over(stream, Stream::LEGACY, || {});
        }
    });
}

#[test]
fn download_arrives_at_a_wait_for_a_stream_that_follows_it() {
    assert_no_race(|it| {
        let (gpu, mut host) = (it.first.gpu(), Pinned::<f32>::default());
        host.reserve(gpu, 1).unwrap();
        // SAFETY: the simulator writes the destination only inside calls on this thread.
        unsafe { gpu.download_async(host.as_mut_slice(), it.x) }.unwrap();
        it.second.gpu().synchronize().unwrap();
        assert!(host.as_slice()[0].is_nan());
        it.second.wait_for(it.first.record());
        it.second.gpu().synchronize().unwrap();
        assert_eq!(host.as_slice(), [1.0]);
    });
}

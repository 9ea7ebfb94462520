//! An observer needs no wait on its host's stream, and a host that writes on another one is caught.

use std::ptr::null_mut;
use std::thread;

use gramlens::{Attention, Device, Element, Observed, Observer, Segment, Statistic, View};

use super::streams::Stream;
use crate::harness::simulate;
use crate::runtime::{Buffer, Ptr};
use crate::{open, unwritten};

const WIDTH: usize = 16;
const BLOCKS: usize = 2;
/// Of one row each. They are more than an observer queues before it waits for the first.
const STEPS: usize = 6;

/// A model with one head as wide as itself. It overwrites its tensors for each block.
struct Host {
    observer: Observer,
    /// A row of states, and a row of zeros that is both the query and the key.
    tensors: Buffer<f32>,
}

fn view(address: Ptr<f32>, shape: &[usize], strides: &[usize]) -> View<'static> {
    // SAFETY: the row outlives the observer. The simulator stops a test that leaves out a wait.
    unsafe { View::from_raw(Device::Cuda(0), address.as_raw(), Element::F32, shape, strides) }
        .unwrap()
}

impl Host {
    fn new(observed: Stream) -> Self {
        let tensors = unwritten(&open(), 2 * WIDTH);
        let builder = Observer::builder(BLOCKS, WIDTH).heads(1, 1, WIDTH);
        // SAFETY: null stands for the primary context, and the stream is never destroyed.
        let builder = unsafe { builder.cuda(0, null_mut(), observed.handle().cast()) };
        Self { observer: builder.build().unwrap(), tensors }
    }

    /// The state at position p is p + 1 times the unit vector p. `before` comes between writing a
    /// block's tensors and handing them over, and `after` follows that.
    fn step(&mut self, position: usize, writer: Stream, before: impl Fn(), after: impl Fn()) {
        let mut values = [0.0; 2 * WIDTH];
        values[position] = position as f32 + 1.0;
        let states = view(self.tensors.ptr(), &[1, WIDTH], &[WIDTH, 1]);
        let head = view(self.tensors.ptr().add(WIDTH), &[1, 1, WIDTH], &[WIDTH, WIDTH, 1]);
        self.observer.begin(&[Segment::new(1, 0..1, position)]).unwrap();
        for block in 0..BLOCKS {
            // SAFETY: the buffer has room, and the driver has read pageable memory when it returns.
            unsafe { writer.gpu().upload_async(self.tensors.ptr(), &values) }.unwrap();
            before();
            self.observer.attention(block, &Attention::new(head.clone(), head.clone())).unwrap();
            self.observer.states(block, &states).unwrap();
            after();
        }
        self.observer.end().unwrap();
    }

    /// Row p has the squared norm (p + 1)², and gives itself the attention 1 / (p + 1).
    fn assert_scores(&mut self) {
        let scores = self.observer.score(&[Observed::new(1)]).unwrap().remove(0).unwrap();
        let mean = (1..=STEPS).map(|it| (it as f64).ln()).sum::<f64>() / STEPS as f64;
        for (statistic, want) in
            [(Statistic::HiddenScore, 2.0 * mean), (Statistic::AttentionScore, -mean)]
        {
            let got = scores.values(statistic).unwrap()[BLOCKS - 1].unwrap();
            assert!((got - want).abs() < 1e-5, "{statistic:?} is {got}, not {want}");
        }
    }
}

#[test]
fn host_on_the_observers_stream_needs_no_wait() {
    let body = || {
        for stream in [Stream::non_blocking(), Stream::LEGACY, Stream::PER_THREAD] {
            let mut host = Host::new(stream);
            (0..STEPS).for_each(|position| host.step(position, stream, || {}, || {}));
            host.assert_scores();
        }
    };
    simulate(&[], body).assert_finished();
}

/// Nothing but the observer's own wait orders one thread's stream before the next one's.
#[test]
fn observer_on_the_per_thread_stream_can_change_threads() {
    let body = || {
        let mut host = Host::new(Stream::PER_THREAD);
        for position in 0..STEPS {
            let step = || host.step(position, Stream::PER_THREAD, || {}, || {});
            thread::scope(|scope| scope.spawn(step).join().unwrap());
        }
        host.assert_scores();
    };
    simulate(&[], body).assert_finished();
}

/// A host that writes on another stream than the observer's, and makes either wait for the other.
fn host_on_another_stream(observer_waits: bool, host_waits: bool) {
    let (writer, observed) = (Stream::non_blocking(), Stream::non_blocking());
    let order = |waits: bool, first: Stream, second: Stream| {
        move || {
            if waits {
                second.wait_for(first.record());
            }
        }
    };
    let (before, after) =
        (order(observer_waits, writer, observed), order(host_waits, observed, writer));
    let mut host = Host::new(observed);
    (0..STEPS).for_each(|position| host.step(position, writer, before, after));
    host.assert_scores();
}

#[test]
fn host_on_another_stream_passes_with_both_waits() {
    simulate(&[], || host_on_another_stream(true, true)).assert_finished();
}

#[test]
fn tensor_handed_over_before_it_is_written() {
    simulate(&[], || host_on_another_stream(false, true))
        .assert_fault("race between streams", &["streams: take_", "which an upload on"]);
}

#[test]
fn tensor_overwritten_before_it_is_read() {
    simulate(&[], || host_on_another_stream(true, false))
        .assert_fault("race between streams", &["streams: an upload on", "which take_"]);
}

//! Each operation at each shape that the tests check: `cargo bench --features internals -- FILTER`.

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use gramlens::{Device, internals};

fn operations(criterion: &mut Criterion) {
    for device in [Device::Cpu, Device::Cuda(0)] {
        let result = internals::each_operation(device, &mut |name, time| {
            criterion.bench_function(name, |it| it.iter_custom(|count| time(count).unwrap()));
        });
        if let Err(error) = result {
            eprintln!("{device}: {error}");
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20);
    targets = operations
}
criterion_main!(benches);

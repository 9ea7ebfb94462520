//! What the criterion benches need. It is no part of the API.

use std::time::Duration;

use crate::backend::cpu::Isa;
use crate::error::Result;
use crate::selftest::{Check, each_check};
use crate::spec::Device;

/// Runs an operation so many times, and gives the device's time for them.
pub type Timer<'a> = &'a mut dyn FnMut(u64) -> Result<Duration>;

/// Hands over each operation at each of the selftest's shapes, with its inputs ready.
pub fn each_operation(device: Device, visit: &mut dyn FnMut(&str, Timer)) -> Result<()> {
    let mut result = Ok(());
    each_check(device, &Isa::available()[..1], None, &mut |Check { name, body, time, .. }| {
        // A case in several chunks hands over its operation once for each.
        let mut first = true;
        let done = body(&mut |operation| {
            operation()?;
            if std::mem::take(&mut first) {
                visit(name, &mut |count| {
                    time(&mut || (0..count).try_for_each(|_| operation()))
                        .map(Duration::from_secs_f64)
                });
            }
            Ok(())
        });
        result = result.clone().and(done.map(drop));
    })?;
    result
}

//! Every operation beside a plain loop, on seeded inputs. One list of cases serves the tests,
//! `gramlens selftest` and the criterion benches.

mod attention;
mod case;
mod inputs;
mod operands;
mod rows;

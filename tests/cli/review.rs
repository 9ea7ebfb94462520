//! `gramlens review`.

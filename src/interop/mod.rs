//! Views of other libraries' tensors, for an [`Observer`](crate::Observer).

mod candle;

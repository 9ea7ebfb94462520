//! What is particular to blocks with a recurrent state.

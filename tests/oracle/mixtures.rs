//! What is particular to mixtures of experts.

//! A scalable Bloom filter: a chain of layers, after Almeida, Baquero, Preguiça and Hutchison (2007).
//!
//! Items are inserted into the newest layer. When it reaches its capacity, a larger one with a tighter
//! error rate is appended. A lookup probes them all.
//!
//! ```text
//! layer 0    layer 1        layer 2
//! [ full ]   [   full   ]   [      active      ]      error rate <= the sum of the layers' rates
//! ```
//!
//! A [`Scheme`] says how items map to bits and how large each layer is. With a window, each
//! generation is a chain of its own.

mod construct;
mod filter;
mod generations;
mod growth;
mod insert;
mod layers;
mod probe;
mod report;
mod variant;

pub use generations::{Generations, MAX_LAYER_ITEMS, MAX_LAYERS};
pub use layers::ScalableBloomFilter;
pub use report::estimate_accepted_count;
pub use variant::{BloomVariant, Layer, LayerDescription, LayerParams};

//! Computes the parameters and allocation requests of future layers.

use super::generations::{MAX_LAYERS, RESERVED_LAYERS};
use super::variant::{BloomVariant, LayerParams};
use crate::base::memory::AllocationRequest;
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::WhenFull;
use crate::filter::window::GENERATION_COUNT;

/// Yields the parameters of the layers that a filter would append, in order.
pub(super) struct GrowthPlanner<'a, S: BloomVariant> {
    pub variant: &'a S,
    pub last_params: LayerParams<S>,
    /// The newest generation's layer count. Without a window it equals `layer_count`.
    pub active_layer_count: usize,
    pub layer_count: usize,
    /// Covers the existing filter and the layers planned so far.
    pub request: AllocationRequest,
}

impl<S: BloomVariant> GrowthPlanner<'_, S> {
    pub fn plan_next_layer(&mut self) -> Result<LayerParams<S>> {
        if self.variant.when_full() != WhenFull::Grow {
            return Err(FilterError::Full);
        }
        if self.layer_count >= MAX_LAYERS {
            return Err(FilterError::TooManyLayers(self.layer_count));
        }
        self.last_params =
            self.variant.get_next_layer_params(&self.last_params, self.active_layer_count)?;
        self.active_layer_count += 1;
        self.layer_count += 1;
        let grown = self.last_params.add_to_request(self.request);
        self.request = match self.is_within_reservation() {
            true => AllocationRequest { value_bytes: self.request.value_bytes, ..grown },
            false => grown,
        };
        Ok(self.last_params)
    }

    /// The allocation request for the layers planned so far.
    pub fn request(&self) -> AllocationRequest {
        match self.is_within_reservation() {
            true => AllocationRequest { value_bytes: self.last_params.bytes(), ..self.request },
            false => self.request,
        }
    }

    /// The total size of a window's reserved layers was checked at creation, so the size limit
    /// applies to each of them separately.
    fn is_within_reservation(&self) -> bool {
        self.variant.generations().is_some() && self.active_layer_count <= RESERVED_LAYERS
    }
}

/// The allocation request for a new filter. A window needs its full capacity in every generation,
/// which it reaches when all items are renewed continually.
pub(super) fn get_creation_request<S: BloomVariant>(
    variant: &S,
    first: &LayerParams<S>,
) -> Result<AllocationRequest> {
    Ok(match variant.generations() {
        Some(_) => get_layers_request(
            [[*first, variant.get_next_layer_params(first, 1)?]; GENERATION_COUNT].iter().flatten(),
        ),
        None => get_layers_request([first].into_iter()),
    })
}

/// The allocation request for a filter with these layers.
pub(super) fn get_layers_request<'a, S: BloomVariant>(
    layer_params: impl Iterator<Item = &'a LayerParams<S>>,
) -> AllocationRequest {
    let empty =
        AllocationRequest { value_bytes: S::FILTER_OVERHEAD, ..AllocationRequest::default() };
    layer_params.fold(empty, |request, params| params.add_to_request(request))
}

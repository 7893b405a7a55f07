//! The top k items: a min-heap with the same sift order as RedisBloom's, and a fingerprint index.
//!
//! RedisBloom finds an item by a linear scan. Here each item stays in one slot, the heap orders the
//! slot indexes, and a chained hash table maps a fingerprint to its slot.

use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes};

/// The end of a chain.
const NIL: u32 = u32::MAX;

/// An entry of the heap, as it is stored. An entry that was never filled has no name.
pub struct HeapEntry<Name> {
    pub name: Option<Name>,
    pub fingerprint: u32,
    pub count: u32,
}

#[derive(Clone)]
struct HeapSlot {
    name: Option<Box<[u8]>>,
    fingerprint: u32,
    /// The index of this slot's node in `nodes`.
    position: u32,
    next_in_chain: u32,
}

#[derive(Clone, Copy)]
struct HeapNode {
    count: u32,
    slot: u32,
}

#[derive(Clone)]
pub struct TopKHeap {
    nodes: Box<[HeapNode]>,
    slots: Box<[HeapSlot]>,
    /// The first slot index of each hash chain. The length is a power of two.
    chains: Box<[u32]>,
    name_bytes: u64,
}

impl TopKHeap {
    /// The maximum size of an entry, excluding its name.
    pub const ENTRY_BYTES: u64 =
        (size_of::<HeapNode>() + size_of::<HeapSlot>() + 4 * size_of::<u32>()) as u64;

    /// Takes 1 to 2^32 - 1 entries in heap order, and keeps that order regardless of their counts.
    pub fn new(entries: impl ExactSizeIterator<Item = HeapEntry<Box<[u8]>>>) -> Self {
        let chains = vec![NIL; (2 * entries.len()).next_power_of_two()].into();
        let (nodes, slots): (Vec<_>, Vec<_>) = entries
            .enumerate()
            .map(|(index, HeapEntry { name, fingerprint, count })| {
                let index = index as u32;
                (
                    HeapNode { count, slot: index },
                    HeapSlot { name, fingerprint, position: index, next_in_chain: NIL },
                )
            })
            .unzip();
        let mut heap = Self { nodes: nodes.into(), slots: slots.into(), chains, name_bytes: 0 };
        (0..heap.slots.len()).for_each(|slot| heap.link(slot));
        heap
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = HeapEntry<&[u8]>> {
        self.nodes.iter().map(|node| {
            let slot = &self.slots[node.slot as usize];
            HeapEntry {
                name: slot.name.as_deref(),
                fingerprint: slot.fingerprint,
                count: node.count,
            }
        })
    }

    #[inline]
    pub fn min_count(&self) -> u32 {
        self.nodes[0].count
    }

    pub fn name_bytes(&self) -> u64 {
        self.name_bytes
    }

    #[inline]
    fn get_chain_index(&self, fingerprint: u32) -> usize {
        fingerprint as usize & (self.chains.len() - 1)
    }

    /// The item's index in `nodes`. If loaded data contains it twice, returns the higher index.
    #[inline]
    pub fn find_position(&self, item: &[u8], fingerprint: u32) -> Option<usize> {
        let (mut next, mut found) = (self.chains[self.get_chain_index(fingerprint)], None);
        while let Some(slot) = self.slots.get(next as usize) {
            if slot.fingerprint == fingerprint && slot.name.as_deref() == Some(item) {
                found = found.max(Some(slot.position as usize));
            }
            next = slot.next_in_chain;
        }
        found
    }

    /// Records the item's new `count`, and returns the item that it evicts. A tie with the root
    /// evicts.
    #[inline]
    pub fn update(&mut self, item: &[u8], fingerprint: u32, count: u32) -> Option<Box<[u8]>> {
        if count < self.min_count() {
            return None;
        }
        let (position, evicted) = match self.find_position(item, fingerprint) {
            Some(position) => (position, None),
            None => (0, self.replace_root(item, fingerprint)),
        };
        self.sift_down(position, HeapNode { count, ..self.nodes[position] });
        evicted
    }

    fn replace_root(&mut self, item: &[u8], fingerprint: u32) -> Option<Box<[u8]>> {
        let slot = self.nodes[0].slot as usize;
        self.unlink(slot);
        self.slots[slot].fingerprint = fingerprint;
        let evicted = self.slots[slot].name.replace(item.into());
        self.link(slot);
        evicted
    }

    fn link(&mut self, slot: usize) {
        let Some(name) = &self.slots[slot].name else { return };
        self.name_bytes += name.len() as u64;
        let chain = self.get_chain_index(self.slots[slot].fingerprint);
        self.slots[slot].next_in_chain = std::mem::replace(&mut self.chains[chain], slot as u32);
    }

    fn unlink(&mut self, slot: usize) {
        let HeapSlot { name: Some(ref name), fingerprint, next_in_chain, .. } = self.slots[slot]
        else {
            return;
        };
        self.name_bytes -= name.len() as u64;
        let mut link = &mut self.chains[self.get_chain_index(fingerprint)];
        while *link as usize != slot {
            let previous = *link as usize;
            link = &mut self.slots[previous].next_in_chain;
        }
        *link = next_in_chain;
    }

    /// Stores `node` at index `start` or below. As in RedisBloom, only the first step descends on a
    /// tie, and there is no sift-up.
    fn sift_down(&mut self, start: usize, node: HeapNode) {
        let mut position = start;
        while let Some(left_child) = self.nodes.get(2 * position + 1) {
            let is_right_smaller = self
                .nodes
                .get(2 * position + 2)
                .is_some_and(|right_child| right_child.count < left_child.count);
            let child = 2 * position + 1 + usize::from(is_right_smaller);
            let min_child = self.nodes[child];
            if min_child.count > node.count || min_child.count == node.count && position != start {
                break;
            }
            self.set_node(position, min_child);
            position = child;
        }
        self.set_node(position, node);
    }

    fn set_node(&mut self, position: usize, node: HeapNode) {
        self.nodes[position] = node;
        self.slots[node.slot as usize].position = position as u32;
    }
}

impl HeapUsage for TopKHeap {
    fn heap_bytes(&self) -> u64 {
        let names = self
            .slots
            .iter()
            .flat_map(|slot| &slot.name)
            .map(|name| get_array_bytes::<u8>(name.len()));
        get_array_bytes::<HeapNode>(self.nodes.len())
            + get_array_bytes::<HeapSlot>(self.slots.len())
            + get_array_bytes::<u32>(self.chains.len())
            + names.sum::<u64>()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_slice(&mut self.nodes);
        defrag_context.defrag_slice(&mut self.slots);
        defrag_context.defrag_slice(&mut self.chains);
        self.slots
            .iter_mut()
            .flat_map(|slot| &mut slot.name)
            .for_each(|name| defrag_context.defrag_slice(name));
    }
}

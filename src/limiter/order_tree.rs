//! A sorted list with `rank` and access by index in logarithmic time.
//!
//! It is a B-tree whose nodes store their item counts. `BTreeSet` does not, and would leave a third
//! of its memory unused. Nodes are never merged, but each shrinks to its length.

use super::capacity::{reserve_size_class, set_capacity, shrink_if_sparse};
use crate::base::cpu::prefetch_all;
use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes};

/// The maximum number of elements in a node. Nodes are searched linearly, so each must fit in one
/// or two kilobytes. Within that bound, a wider tree has fewer cache misses in a search.
const fn get_max_fanout<Element>() -> usize {
    if size_of::<Element>() < 16 { 128 } else { 32 }
}

pub trait SortKey {
    fn get_sort_key(&self) -> i64;
}

#[derive(Debug)]
pub struct OrderStatisticTree<T> {
    root: Node<T>,
    heap_bytes: u64,
}

#[derive(Debug)]
struct Node<T> {
    /// The number of items in the subtree.
    len: usize,
    last_key: i64,
    content: Content<T>,
}

#[derive(Debug)]
enum Content<T> {
    Items(Vec<T>),
    /// No child is empty.
    Children(Vec<Node<T>>),
}

impl<T: SortKey> Default for OrderStatisticTree<T> {
    fn default() -> Self {
        Self { root: Node::new(Content::Items(Vec::new())), heap_bytes: 0 }
    }
}

impl<T: SortKey + Clone> Clone for OrderStatisticTree<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        self.for_each(|item| copy.insert(copy.len(), item.clone()));
        copy
    }
}

impl<T: SortKey> OrderStatisticTree<T> {
    pub fn len(&self) -> usize {
        self.root.len
    }

    pub fn last_key(&self) -> Option<i64> {
        (self.len() > 0).then_some(self.root.last_key)
    }

    #[inline(always)]
    pub fn prefetch_root(&self) {
        match &self.root.content {
            Content::Items(items) => prefetch_all(items),
            Content::Children(children) => prefetch_all(children),
        }
    }

    /// Returns the number of items whose key is less than `key`.
    #[inline]
    pub fn rank(&self, key: i64) -> usize {
        self.lower_bound(key).0
    }

    /// Returns the index of the first item whose key is at least `key`, and that item.
    #[inline]
    pub fn lower_bound(&self, key: i64) -> (usize, Option<&T>) {
        if self.last_key() < Some(key) {
            return (self.len(), None);
        }
        let (mut node, mut rank) = (&self.root, 0);
        loop {
            match &node.content {
                Content::Items(items) => {
                    // New keys are usually near the end, which this scan reads first.
                    let index = items.iter().rposition(|item| item.get_sort_key() < key);
                    let index = index.map_or(0, |smaller| smaller + 1);
                    return (rank + index, items.get(index));
                }
                Content::Children(children) => {
                    // The scan exits early, so without a prefetch its cache misses would be serial.
                    prefetch_all(children);
                    let skipped = children.iter().take_while(|child| child.last_key < key);
                    node = &children[skipped.inspect(|child| rank += child.len).count()];
                }
            }
        }
    }

    pub fn get(&self, mut index: usize) -> Option<&T> {
        let mut node = &self.root;
        loop {
            match &node.content {
                Content::Items(items) => return items.get(index),
                Content::Children(children) => {
                    node = &children[find_child(children, node.len, &mut index)];
                }
            }
        }
    }

    /// `index` must keep the items in order.
    pub fn insert(&mut self, index: usize, item: T) {
        if let Some(right) = self.root.insert(index, item, &mut self.heap_bytes) {
            let left = std::mem::replace(&mut self.root, Self::default().root);
            self.root = Node::new(Content::Children(vec![left, right]));
            self.heap_bytes += get_array_bytes::<Node<T>>(2);
        }
    }

    pub fn remove(&mut self, index: usize) -> T {
        let item = self.root.remove(index, &mut self.heap_bytes);
        while let Content::Children(children) = &mut self.root.content
            && let [_] = children[..]
        {
            self.root = remove_element(children, 0, &mut self.heap_bytes);
        }
        item
    }

    pub fn for_each(&self, mut visit: impl FnMut(&T)) {
        self.root.for_each(&mut visit);
    }
}

/// Returns the child that holds item `index` of the `total_len` in `children`, and makes `index`
/// relative to that child. An index past the end stays past the end of the last child.
#[inline]
fn find_child<T>(children: &[Node<T>], total_len: usize, index: &mut usize) -> usize {
    let last_index = children.len() - 1;
    if let Some(index_in_last) = index.checked_sub(total_len - children[last_index].len) {
        *index = index_in_last;
        return last_index;
    }
    let mut child_index = 0;
    while *index >= children[child_index].len {
        *index -= children[child_index].len;
        child_index += 1;
    }
    child_index
}

impl<T: SortKey> Node<T> {
    fn new(content: Content<T>) -> Self {
        let mut node = Node { len: 0, last_key: 0, content };
        node.len = match &node.content {
            Content::Items(items) => items.len(),
            Content::Children(children) => children.iter().map(|child| child.len).sum(),
        };
        node.update_last_key();
        node
    }

    fn update_last_key(&mut self) {
        self.last_key = match &self.content {
            Content::Items(items) => items.last().map_or(0, T::get_sort_key),
            Content::Children(children) => children.last().map_or(0, |child| child.last_key),
        };
    }

    /// Returns the upper half of the node if it was split.
    fn insert(&mut self, mut index: usize, item: T, heap_bytes: &mut u64) -> Option<Self> {
        let upper = match &mut self.content {
            Content::Items(items) => {
                insert_element(items, index, item, heap_bytes).map(Content::Items)
            }
            Content::Children(children) => {
                let child_index = find_child(children, self.len, &mut index);
                let sibling = children[child_index].insert(index, item, heap_bytes);
                sibling
                    .and_then(|node| insert_element(children, child_index + 1, node, heap_bytes))
                    .map(Content::Children)
            }
        };
        let upper = upper.map(Node::new);
        self.len = self.len + 1 - upper.as_ref().map_or(0, |upper| upper.len);
        self.update_last_key();
        upper
    }

    fn remove(&mut self, mut index: usize, heap_bytes: &mut u64) -> T {
        let item = match &mut self.content {
            Content::Items(items) => remove_element(items, index, heap_bytes),
            Content::Children(children) => {
                let child_index = find_child(children, self.len, &mut index);
                let item = children[child_index].remove(index, heap_bytes);
                if children[child_index].len == 0 {
                    remove_element(children, child_index, heap_bytes);
                }
                item
            }
        };
        self.len -= 1;
        self.update_last_key();
        item
    }

    fn for_each(&self, visit: &mut impl FnMut(&T)) {
        match &self.content {
            Content::Items(items) => items.iter().for_each(visit),
            Content::Children(children) => children.iter().for_each(|child| child.for_each(visit)),
        }
    }
}

/// Inserts `element`, and returns the upper half of `list` if it exceeds the maximum fanout.
fn insert_element<Element>(
    list: &mut Vec<Element>,
    index: usize,
    element: Element,
    heap_bytes: &mut u64,
) -> Option<Vec<Element>> {
    reserve_size_class(list, 1, heap_bytes);
    list.insert(index, element);
    (list.len() > get_max_fanout::<Element>()).then(|| {
        let upper = list.split_off(list.len() / 2);
        *heap_bytes += get_array_bytes::<Element>(upper.capacity());
        set_capacity(list, list.len(), heap_bytes);
        upper
    })
}

fn remove_element<Element>(list: &mut Vec<Element>, index: usize, heap_bytes: &mut u64) -> Element {
    let element = list.remove(index);
    shrink_if_sparse(list, heap_bytes);
    element
}

/// The items themselves own no memory.
impl<T: Copy> HeapUsage for OrderStatisticTree<T> {
    fn heap_bytes(&self) -> u64 {
        self.heap_bytes
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        self.root.relocate(defrag_context);
    }
}

impl<T> Node<T> {
    fn relocate(&mut self, defrag_context: &mut impl DefragContext) {
        match &mut self.content {
            Content::Items(items) => defrag_context.defrag_vec(items),
            Content::Children(children) => {
                defrag_context.defrag_vec(children);
                children.iter_mut().for_each(|child| child.relocate(defrag_context));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl SortKey for i64 {
        fn get_sort_key(&self) -> i64 {
            *self
        }
    }

    #[test]
    fn the_tree_matches_a_sorted_vector_and_frees_all_its_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut tree, mut model) = (OrderStatisticTree::default(), Vec::new());
        for step in 0.. {
            let key = rng.i64(0..3000);
            let rank = model.partition_point(|&stored| stored < key);
            assert_eq!(
                (tree.rank(key), tree.get(rank), tree.last_key()),
                (rank, model.get(rank), model.last().copied())
            );
            if model.is_empty() && step > 30_000 {
                break;
            } else if model.is_empty() || rng.u8(..4) < if step < 30_000 { 3 } else { 1 } {
                tree.insert(rank, key);
                model.insert(rank, key);
            } else {
                let index = rng.usize(..model.len());
                assert_eq!(tree.remove(index), model.remove(index));
            }
        }
        assert_eq!(tree.heap_bytes(), 0);
    }
}

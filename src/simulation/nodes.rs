//! Nodes: which one a pod lands on, and what becomes of its pods when one dies.

use std::sync::Arc;

use super::world::World;
use crate::{
    api::Labels,
    snapshot::{Object, Resource},
    view::{Gate, Meta, Node, Pod},
};

/// The label that names a node's zone.
pub const ZONE: &str = "zone";
pub const ZONES: usize = 3;
/// How many a Deployment or a StatefulSet has to choose from. A DaemonSet is scaled by adding nodes.
pub const NODES: usize = 4;

impl World {
    /// `node0` is in zone `0`, `node1` in `1`, and so on in a round.
    pub fn add_node(&mut self, index: usize) {
        let labels = Labels::from_iter([(ZONE.into(), (index % ZONES).to_string().into())]);
        let meta = Meta { labels, name: format!("node{index}"), ..Meta::default() };
        self.put(Object::Node(
            Node { meta, ready: true, ready_since: None, taints: Vec::new(), kubelet_minor: None }
                .into(),
        ));
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.stored.list(Resource::Nodes, None).filter_map(|object| match object {
            Object::Node(node) => Some(node),
            _ => None,
        })
    }

    /// The scheduler's choice: the first of the ready nodes with the fewest pods.
    pub fn schedule(&self) -> String {
        let pods = self.live_pods();
        let load = |node: &Node| {
            pods.iter().filter(|pod| pod.node.as_deref() == Some(&node.meta.name)).count()
        };
        self.nodes()
            .min_by_key(|node| (!node.ready, !node.taints.is_empty(), load(node)))
            .unwrap()
            .meta
            .name
            .clone()
    }

    /// The pods of a node that was deleted are cleaned up as usual.
    pub fn is_on_dead_node(&self, pod: &Pod) -> bool {
        pod.node.as_ref().and_then(|name| self.stored.node(name)).is_some_and(|node| !node.ready)
    }

    /// Its kubelet stops. The node controller marks its pods unready, and their containers' status stays as it was.
    pub fn kill_node(&mut self, name: &str) {
        self.note(format_args!("{name} dies"));
        self.set_node_ready(name, false);
        self.disturb();
        for mut pod in self.pods() {
            if pod.node.as_deref() == Some(name) && pod.ready {
                self.note_loss(&pod);
                let marked = Arc::make_mut(&mut pod);
                (marked.ready, marked.ready_since) = (false, Some(self.now));
                // Its status reads as if only the gate kept it back.
                marked.healthy = marked.gate != Gate::Absent;
                self.put(Object::Pod(pod));
            }
        }
    }

    pub fn revive_node(&mut self, name: &str) {
        self.note(format_args!("{name} is back"));
        self.set_node_ready(name, true);
    }

    fn set_node_ready(&mut self, name: &str, ready: bool) {
        let node = Node {
            ready,
            ready_since: Some(self.now),
            ..Node::clone(self.stored.node(name).unwrap())
        };
        self.put(Object::Node(node.into()));
    }
}

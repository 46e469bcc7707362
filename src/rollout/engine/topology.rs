//! Finishes one domain, such as a zone, before the next begins.

use std::{collections::BTreeMap, fmt};

use super::member::Member;
use crate::{
    api::{Topology, UpdateStrategy},
    snapshot::Nodes,
    strategy::{self, BaseOrder, Ranked, Wildcards},
    view::Pod,
};

/// In the order in which they go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Domain<'a> {
    /// Such a pod is down already.
    NoNode,
    Named {
        place: usize,
        name: &'a str,
    },
    Unlabelled,
}

impl fmt::Display for Domain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode => f.write_str("no domain yet"),
            Self::Named { name, .. } => write!(f, "domain {name}"),
            Self::Unlabelled => f.write_str("no domain"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Domains<'a> {
    pub topology: Option<&'a Topology>,
    pub nodes: &'a Nodes,
}

/// What keeps a rollout within the domain that it has come to.
pub struct DomainLimit<'a> {
    domains: Domains<'a>,
    current: Option<Domain<'a>>,
    /// That of the first pod with no turn. A broken pod that has overtaken the others does not take its domain along.
    due: Option<Domain<'a>>,
    down_elsewhere: Option<&'a Pod>,
    /// A pod is missing or has no node, so it may belong anywhere.
    is_unsure: bool,
}

impl<'a> Domains<'a> {
    pub fn of(self, pod: &Pod) -> Option<Domain<'a>> {
        let topology = self.topology?;
        let Some(node) = pod.node.as_deref() else { return Some(Domain::NoNode) };
        let name = self.nodes.get(node).and_then(|node| node.meta.label(&topology.node_label));
        Some(name.map_or(Domain::Unlabelled, |name| {
            let place = topology.order.iter().position(|it| it == name).unwrap_or(usize::MAX);
            Domain::Named { place, name }
        }))
    }

    /// Domain by domain, with priority and scatter inside each.
    pub fn order<'m, M: Ranked + AsRef<Pod>>(
        self,
        strategy: &UpdateStrategy,
        base: BaseOrder,
        all: &'m [M],
        waiting: Vec<&'m M>,
    ) -> Vec<&'m M> {
        let mut groups: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
        all.iter().for_each(|it| groups.entry(self.of(it.as_ref())).or_default().0.push(it));
        for it in waiting {
            groups.entry(self.of(it.as_ref())).or_default().1.push(it);
        }
        let ordered = |(all, waiting): (Vec<_>, _)| {
            strategy::order(strategy, base, Wildcards::Expanded, &all, waiting)
        };
        groups.into_values().flat_map(ordered).collect()
    }

    /// `line` is in upgrade order, and `down` has the pods that use the budget.
    pub fn limit<'m>(
        self,
        line: &[&Member],
        down: impl Iterator<Item = &'m Member<'a>>,
        any_missing: bool,
    ) -> DomainLimit<'a>
    where
        'a: 'm,
    {
        let is_known = |it: &Domain| *it != Domain::NoNode;
        let current = line.iter().map_while(|it| self.of(it.pod)).find(is_known);
        let due =
            line.iter().find(|it| !it.in_turn()).and_then(|it| self.of(it.pod)).filter(is_known);
        let mut limit = DomainLimit {
            domains: self,
            current,
            due,
            down_elsewhere: None,
            is_unsure: any_missing,
        };
        for Member { pod, .. } in
            down.take_while(|_| current.is_some()).filter(|it| !it.is_on_lost_node)
        {
            match self.of(pod) {
                Some(Domain::NoNode) => limit.is_unsure = true,
                domain if domain != current => limit.down_elsewhere = Some(pod),
                _ => {}
            }
        }
        limit
    }
}

impl DomainLimit<'_> {
    /// Why the pod cannot go now.
    pub fn obstacle(&self, member: &Member) -> Option<String> {
        let (current, own) = (self.current?, self.domains.of(member.pod)?);
        match self.down_elsewhere {
            _ if own != current && own != Domain::NoNode => Some(format!("{current} comes first")),
            _ if !member.is_serving() => None,
            Some(down) => {
                Some(format!("waiting for pod {:?} in {}", down.meta.name, self.domains.of(down)?))
            }
            None if member.in_turn() => None,
            None if self.is_unsure => Some("waiting for a pod that has no node yet".into()),
            None => self.due.filter(|due| own > *due).map(|due| format!("{due} comes first")),
        }
    }
}

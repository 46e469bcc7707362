//! The revision of each ordinal or node that last ran another than the completed one.

use std::collections::{BTreeMap, HashMap};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A ledger is written whole for each turn, and the names of 5,000 nodes would take 300 KB.
const MOST_NAMED_NODES: usize = 100;
/// No name of a node begins with it.
const PACKED: char = '#';
const DIGEST_LENGTH: usize = 8;

// Each entry is a slot with its revision, or `#REVISION` with the digests of its nodes' names in a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Slots(BTreeMap<String, String>);

fn digest_of(node: &str) -> String {
    STANDARD.encode(&digest(&SHA256, node.as_bytes()).as_ref()[..DIGEST_LENGTH / 4 * 3])
}

impl Slots {
    pub fn named(slots: BTreeMap<String, String>) -> Self {
        Self(slots)
    }

    pub fn of_nodes(slots: BTreeMap<String, String>) -> Self {
        if slots.len() <= MOST_NAMED_NODES {
            return Self(slots);
        }
        let mut packed = BTreeMap::<_, String>::new();
        for (node, revision) in slots {
            packed.entry(format!("{PACKED}{revision}")).or_default().push_str(&digest_of(&node));
        }
        Self(packed)
    }

    /// Each node's digest, with its revision.
    fn packed(&self) -> impl Iterator<Item = (&[u8], &str)> {
        let entries = self.0.iter().filter_map(|(key, all)| Some((key.strip_prefix(PACKED)?, all)));
        entries.flat_map(|(revision, all)| {
            all.as_bytes().chunks(DIGEST_LENGTH).map(move |it| (it, revision))
        })
    }

    pub fn get(&self, slot: &str) -> Option<&str> {
        let packed = || {
            let wanted = digest_of(slot);
            self.packed().find(|(it, _)| *it == wanted.as_bytes()).map(|(_, revision)| revision)
        };
        self.0.get(slot).map(String::as_str).or_else(packed)
    }

    /// By name. Of those that have only a digest, it has the ones among `nodes`.
    pub fn unpack<'a>(&self, nodes: impl Iterator<Item = &'a str>) -> BTreeMap<String, String> {
        let packed = HashMap::<_, _>::from_iter(self.packed());
        let found = nodes
            .take_while(|_| !packed.is_empty())
            .filter_map(|node| Some((node, *packed.get(digest_of(node).as_bytes())?)));
        let named =
            self.0.iter().filter(|(key, _)| !key.starts_with(PACKED)).map(|(a, b)| (&**a, &**b));
        let owned = |(slot, revision): (&str, &str)| (slot.to_owned(), revision.to_owned());
        found.map(owned).chain(named.map(owned)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_of_nodes_take_eight_bytes_each_and_lose_nothing() {
        let node = |index| {
            format!("ip-10-0-{}-{}.eu-central-1.compute.internal", index / 250, index % 250)
        };
        let nodes = Vec::from_iter((0..5001).map(node));
        let plain =
            BTreeMap::from_iter((0..5000).map(|it| (node(it), format!("revision-{}", it % 2))));
        let mut slots = Slots::of_nodes(plain.clone());
        assert!(serde_json::to_string(&slots).unwrap().len() < 41_000);
        assert_eq!(slots.unpack(nodes.iter().map(String::as_str)), plain);
        assert_eq!([7, 5000].map(|it| slots.get(&nodes[it])), [Some("revision-1"), None]);

        // An earlier release keeps the digests, and adds names.
        slots.0.insert(node(7), "revision-2".into());
        assert_eq!(slots.get(&nodes[7]), Some("revision-2"));
        assert_eq!(slots.unpack(nodes.iter().map(String::as_str))[&nodes[7]], "revision-2");
    }
}

//! Which workload of the old side each of the new side is.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::side::{Identity, Subject};
use crate::cli::output::qualified;

#[derive(Default)]
pub struct Pairing<'a> {
    /// In the new side's order.
    pub pairs: Vec<Pair<'a>>,
    pub added: Vec<&'a Subject>,
    pub removed: Vec<&'a Subject>,
}

pub struct Pair<'a> {
    pub old: &'a Subject,
    pub new: &'a Subject,
    /// Another has its kind, namespace and name, so only its file tells it apart.
    pub has_twin: bool,
}

fn by_identity(subjects: &[Subject]) -> BTreeMap<Identity<'_>, Vec<&Subject>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    subjects.iter().for_each(|it| groups.entry(it.identity()).or_default().push(it));
    groups
}

/// By kind, namespace and name, and by file where several have those. With one on each side, those are the pair.
pub fn pair<'a>(old: &'a [Subject], new: &'a [Subject]) -> anyhow::Result<Pairing<'a>> {
    let mut pairing = Pairing::default();
    if let ([old], [new]) = (old, new) {
        pairing.pairs.push(Pair { old, new, has_twin: false });
        return Ok(pairing);
    }
    let (before, after) = (by_identity(old), by_identity(new));
    let mut left = before.clone();
    for subject in new {
        let identity @ (_, namespace, name) = subject.identity();
        let has_twin =
            [&before, &after].iter().any(|it| it.get(&identity).is_some_and(|it| it.len() > 1));
        let other_kinds =
            ["Deployment", "StatefulSet", "DaemonSet", "Pod"].map(|it| (it, namespace, name));
        let other_kinds = other_kinds.into_iter().filter(|it| !after.contains_key(it));
        let found = [identity].into_iter().chain(other_kinds).find_map(|identity| {
            let group = left.get_mut(&identity)?;
            let at = group.iter().position(|it| !has_twin || it.file() == subject.file())?;
            Some(group.remove(at))
        });
        match found {
            Some(old) => pairing.pairs.push(Pair { old, new: subject, has_twin }),
            None => pairing.added.push(subject),
        }
    }
    for added in &pairing.added {
        let identity @ (kind, namespace, name) = added.identity();
        ensure!(
            left.get(&identity).is_none_or(Vec::is_empty),
            "several files have the {kind} {}, and the old side has none at {:?}; compare each on its own",
            qualified(namespace, name),
            added.file()
        );
    }
    pairing.removed = left.into_values().flatten().collect();
    Ok(pairing)
}

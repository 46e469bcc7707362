//! The pods of a workload have most of their values in common, so a cache keeps one copy of each.

use std::{collections::HashSet, hash::Hash, mem, sync::Arc};

use arcstr::ArcStr;
use litemap::LiteMap;

use super::{Container, Owner, Pod, Port, Record, Settings};
use crate::template::{Resources, Template};

#[derive(Default)]
pub struct SharedValues {
    texts: Pool<ArcStr>,
    owners: Pool<Arc<Owner>>,
    ports: Pool<Arc<[Port]>>,
    pull_secrets: Pool<Arc<[String]>>,
    resources: Pool<Arc<Resources>>,
    settings: Pool<Arc<Settings>>,
    templates: Pool<Template>,
}

impl SharedValues {
    pub fn share(&mut self, pod: &mut Pod) {
        self.share_keys(&mut pod.meta.labels);
        pod.meta.labels.iter_mut().for_each(|(_, value)| self.texts.share(value));
        pod.meta.owner.iter_mut().for_each(|owner| self.owners.share(owner));
        self.texts.share_all(&mut pod.outline);
        self.ports.share(&mut pod.ports);
        self.pull_secrets.share(&mut pod.pull_secrets);
        let revision = pod.turn.as_mut().map(|turn| &mut turn.revision);
        self.texts.share_all(pod.node.iter_mut().chain(&mut pod.balancer).chain(revision));
        pod.containers.iter_mut().for_each(|container| self.share_container(container));
        pod.record.iter_mut().for_each(|record| self.share_record(record));
    }

    /// A workload and its newest revision have the same.
    pub fn share_template(&mut self, template: &mut Template) {
        template.compact();
        self.templates.share(template);
    }

    fn share_container(&mut self, container: &mut Container) {
        let Container { name, image, resources, settings, outline, state, .. } = container;
        self.texts.share_all([name, image, &mut state.image]);
        self.texts.share_all(state.image_id.iter_mut().chain(outline));
        self.resources.share_all(state.resources.iter_mut().chain([resources]));
        self.settings.share(settings);
    }

    fn share_record(&mut self, record: &mut Record) {
        self.texts.share_all([&mut record.from, &mut record.to]);
        self.share_keys(&mut record.runs.restarts);
        self.share_keys(&mut record.runs.replaced);
        for (_, instance) in &mut record.runs.replaced {
            self.texts.share_all(instance.image_id.iter_mut().chain([&mut instance.image]));
        }
    }

    /// Also gives back the room that the map has grown beyond its entries.
    fn share_keys<V>(&mut self, map: &mut LiteMap<ArcStr, V>) {
        let mut exact = Vec::with_capacity(map.len());
        exact.extend(mem::take(map));
        self.texts.share_all(exact.iter_mut().map(|(key, _)| key));
        *map = LiteMap::from_sorted_store_unchecked(exact);
    }
}

trait Counted: Clone + Eq + Hash {
    fn has_other_holders(&self) -> bool;
}

impl Counted for ArcStr {
    fn has_other_holders(&self) -> bool {
        Self::strong_count(self) > Some(1)
    }
}

impl<T: ?Sized + Eq + Hash> Counted for Arc<T> {
    fn has_other_holders(&self) -> bool {
        Self::strong_count(self) > 1
    }
}

impl Counted for Template {
    fn has_other_holders(&self) -> bool {
        Template::has_other_holders(self)
    }
}

struct Pool<T>(HashSet<T>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: Counted> Pool<T> {
    fn share(&mut self, value: &mut T) {
        if let Some(known) = self.0.get(value) {
            return *value = known.clone();
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(T::has_other_holders);
            // With as much room again, the sweeps cost a constant for each value.
            self.0.reserve(self.0.len());
        }
        self.0.insert(value.clone());
    }

    fn share_all<'a>(&mut self, values: impl IntoIterator<Item = &'a mut T>)
    where
        T: 'a,
    {
        values.into_iter().for_each(|value| self.share(value));
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::Value;

    use super::*;

    #[test]
    fn pods_stay_equal_and_hold_the_same_copies() {
        let review: Value =
            include_str!("../../tests/vectors/reviews/pod-update.json").parse().unwrap();
        let read = || Pod::deserialize(&review["request"]["oldObject"]).unwrap();
        let (mut values, mut pods) = (SharedValues::default(), [read(), read()]);
        pods.iter_mut().for_each(|pod| values.share(pod));
        assert_eq!(pods, [read(), read()]);
        let [first, second] = pods.each_ref().map(|pod| &pod.containers[0]);
        assert!(ArcStr::ptr_eq(&first.image, &second.image));
        assert!(Arc::ptr_eq(&first.settings, &second.settings));
    }

    #[test]
    fn values_that_no_pod_holds_are_dropped() {
        let (mut pool, mut kept) = (Pool::default(), ArcStr::from("kept"));
        pool.share(&mut kept);
        (0..10_000).for_each(|number| pool.share(&mut ArcStr::from(number.to_string())));
        assert!(pool.0.contains(&kept) && pool.0.len() < 10, "{}", pool.0.len());
    }
}

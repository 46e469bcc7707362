//! Keeps a pod's own ConfigMaps as its version has them. They are written before the pod is, so that a write which
//! is lost leaves the pod's mark as it was, and the next plan makes it again.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use crate::{
    api::marks,
    change::{Change, Goal, NewValue, claims},
    rollout::write::{Content, CopyWrite, PodEdit},
    snapshot::{ConfigMaps, WorkloadContext, is_empty},
    template::{Template, digest, fingerprint, movable_values},
    view::{ConfigMap, ConfigurationUse, Container, Copies, Digests, Pod, Read},
};

/// What one copy is to hold.
struct Wanted {
    digest: String,
    /// The ConfigMap that has it.
    from: String,
    /// It came with no template.
    is_edit: bool,
}

impl Wanted {
    fn content(&self) -> Content {
        content(&self.digest, vec![self.from.clone()])
    }
}

fn content(digest: &str, from: Vec<String>) -> Content {
    if is_empty(digest) { Content::Values(BTreeMap::new()) } else { Content::Of(from) }
}

/// By number. A template with no version goes with its ConfigMaps as they are, as it would without Pitstop.
fn wanted(
    context: &WorkloadContext,
    maps: &ConfigMaps,
    template: &Template,
) -> Vec<Option<Wanted>> {
    match context.version_of(template).filter(|_| context.is_versioned()) {
        Some(version) => Vec::from_iter(version.config_maps.iter().map(|it| {
            Some(Wanted {
                digest: it.digest.clone(),
                from: maps.kept_as(&it.digest),
                is_edit: it.is_edit,
            })
        })),
        None => Vec::from_iter(maps.current(template).into_iter().map(|(name, digest)| {
            Some(Wanted { digest: digest?, from: name.into(), is_edit: true })
        })),
    }
}

/// The pod's mark once `change` has begun.
pub fn after(goal: &Goal, pod: &Pod, change: &Change) -> Option<Copies> {
    let mut copies = Copies { ahead: None, failed_reload: None, ..*pod.copies.clone()? };
    for NewValue { container, slot, new, .. } in &change.values {
        let Some(values) = copies.values.get_mut(container) else { continue };
        match new {
            Some(text) => values.insert(slot.variable(), digest(text)),
            None => values.remove(&slot.variable()),
        };
    }
    let context = goal.workload.filter(|_| !change.config_maps.is_empty());
    if let Some(digests) = context.and_then(|it| it.digests_of(goal.template)) {
        copies.config_maps = digests.into_iter().map(Read::Content).collect();
    }
    Some(copies)
}

/// The texts of a container's values. They come only from templates and SidecarUpgrades, and some may be gone.
fn texts(
    context: Option<&WorkloadContext>,
    first: &Template,
    container: &str,
    wanted: &Digests,
) -> BTreeMap<String, String> {
    let others = context.into_iter().flat_map(|context| {
        let upgrades = context.sidecars.iter();
        let claimed =
            upgrades.flat_map(|it| it.status.completed.iter().chain([&it.spec.containers]));
        let revisions = context.revisions.iter().map(|it| it.template.clone());
        claimed.map(|it| claims::template(it)).chain(revisions)
    });
    let mut found = BTreeMap::new();
    for template in [first.clone()].into_iter().chain(others) {
        for (slot, text) in
            template.container(container).iter().flat_map(|it| movable_values(it.json))
        {
            if wanted.get(&slot.variable()) == Some(&digest(text)) {
                found.insert(slot.variable(), text.into());
            }
        }
        if found.len() == wanted.len() {
            break;
        }
    }
    found
}

/// What a pod that waits for its copies is to get. `None` while its template or a value is not known.
pub fn first_copies(context: &WorkloadContext, pod: &Pod) -> Option<Vec<CopyWrite>> {
    let (copies, maps) = pod.copies.as_ref().zip(context.config_maps.as_ref())?;
    let (template, mut writes) = (context.template(context.revision_of(pod)?)?, Vec::new());
    for (number, (read, name)) in copies.config_maps.iter().zip(template.config_maps()).enumerate()
    {
        let content = match read {
            // The leader may have yet to keep it.
            Read::Content(digest) => content(digest, vec![maps.kept_as(digest), name.into()]),
            _ => Content::Of(vec![name.into()]),
        };
        writes.push(CopyWrite::Create { name: copies.of_config_map(number), content });
    }
    for (container, wanted) in &copies.values {
        let values = Some(texts(Some(context), &template, container, wanted))
            .filter(|it| it.len() == wanted.len())?;
        writes.push(CopyWrite::Create {
            name: copies.of_values(container),
            content: Content::Values(values),
        });
    }
    Some(writes)
}

/// It changes whenever a container that may read the copies starts.
fn readers(pod: &Pod, copies: &Copies) -> String {
    let reads = |it: &&Container| {
        it.configuration != ConfigurationUse::None || copies.values.contains_key(&*it.name)
    };
    fingerprint(&pod.long_running_containers().filter(reads).map(|it| json!(it.state.id)).collect())
}

/// Brings a pod's copies to one template.
struct Rewrite<'a> {
    context: Option<&'a WorkloadContext>,
    pod: &'a Pod,
    template: &'a Template,
    /// Even those that look right, since the watch may be late.
    writes_all: bool,
    /// The pod's mark, as it is to be afterwards.
    copies: Copies,
    writes: Vec<CopyWrite>,
}

impl<'a> Rewrite<'a> {
    /// It also notes what has come of copies that were written for a change which is not being made.
    fn new(
        context: Option<&'a WorkloadContext>,
        pod: &'a Pod,
        template: &'a Template,
        copies: &Copies,
    ) -> Self {
        let mut copies = copies.clone();
        if let Some(runs) = &copies.ahead {
            copies.is_mixed |= *runs != readers(pod, &copies);
            if context.is_some_and(|it| it.config_reload(pod).is_some()) {
                copies.config_maps.fill(Read::Unknown);
            }
        }
        Self {
            context,
            pod,
            template,
            writes_all: copies.ahead.is_some(),
            copies,
            writes: Vec::new(),
        }
    }

    fn maps(&self) -> Option<&'a ConfigMaps> {
        self.context?.config_maps.as_ref()
    }

    fn is_right(&self, stored: Option<&ConfigMap>, digest: &str) -> bool {
        // Anyone who can create a pod can give it another's mark.
        stored.is_some_and(|it| {
            !it.meta.is_owned_by(&self.pod.meta) || (it.digest == digest && !self.writes_all)
        })
    }

    /// `at_rest` says that no container is about to read them.
    fn add_config_maps(&mut self, at_rest: bool) {
        let Some((context, maps)) =
            self.context.zip(self.maps()).filter(|_| self.pod.is_versioned())
        else {
            return;
        };
        let version = context
            .version_of(self.template)
            .filter(|_| at_rest && *self.template == context.workload.template);
        let all =
            wanted(context, maps, self.template).into_iter().take(self.copies.config_maps.len());
        for (number, wanted) in all.enumerate().filter_map(|(number, it)| Some((number, it?))) {
            let name = self.copies.of_config_map(number);
            let stored = maps.get(&name);
            // A new pod has started on an edit that the others have yet to get.
            let edit = version.and_then(|it| context.pending_edit(&it.config_maps[number].name));
            if self.is_right(stored, &wanted.digest)
                || edit.is_some_and(|it| self.is_right(stored, it))
            {
                continue;
            }
            let read = &mut self.copies.config_maps[number];
            if at_rest && wanted.is_edit && *read != Read::Unknown && !read.is(&wanted.digest) {
                *read = Read::Earlier;
            }
            self.writes.push(match stored.map(|it| it.meta.version) {
                Some(version) => CopyWrite::Replace { name, version, content: wanted.content() },
                None => CopyWrite::Create { name, content: wanted.content() },
            });
        }
    }

    /// `is_exact` says that the copy may hold values which only writing all of them would put right.
    fn add_values(&mut self, container: &str, wanted: &Digests, is_exact: bool) {
        let name = self.copies.of_values(container);
        let stored = self.maps().map(|it| it.get(&name));
        if self.is_right(stored.flatten(), &ConfigMap::digest_of(wanted)) {
            return;
        }
        let values = texts(self.context, self.template, container, wanted);
        let is_missing = stored.is_some_and(|it| it.is_none());
        if values.len() < wanted.len() && (is_exact || is_missing) {
            self.copies.is_mixed = true;
        } else if is_missing {
            self.writes.push(CopyWrite::Create { name, content: Content::Values(values) });
        } else {
            let others = stored
                .flatten()
                .into_iter()
                .flat_map(|it| &it.keys)
                .filter(|it| !wanted.contains_key(*it));
            let values = values.into_iter().map(|(key, text)| (key, Some(text)));
            let values = others.map(|key| (key.clone(), None)).chain(values).collect();
            self.writes.push(CopyWrite::Merge {
                name,
                version: stored.flatten().map(|it| it.meta.version),
                values,
            });
        }
    }

    fn into_edit(self, ahead: Option<String>) -> PodEdit {
        PodEdit {
            copies: Some(Copies { ahead, ..self.copies }),
            copy_writes: self.writes,
            ..PodEdit::default()
        }
    }
}

/// Gives the pod's copies what `change` leads to. `None` if they have that, or the pod has none.
pub fn for_change(goal: &Goal, pod: &Pod, change: &Change) -> Option<PodEdit> {
    let (copies, after) = pod.copies.as_deref().zip(after(goal, pod, change))?;
    let mut rewrite = Rewrite::new(goal.workload, pod, goal.template, copies);
    let is_retargeted = rewrite.writes_all;
    rewrite.writes_all |= change.rewrites_copies();
    rewrite.add_config_maps(false);
    for (container, wanted) in &after.values {
        if goal.workload.is_some() || is_retargeted || copies.values.get(container) != Some(wanted)
        {
            rewrite.add_values(container, wanted, is_retargeted);
        }
    }
    (rewrite.writes_all || !rewrite.writes.is_empty())
        .then(|| rewrite.into_edit(Some(readers(pod, copies))))
}

/// The mark alone does not tell: the copies may have been restored, and the write of the mark have failed.
pub fn are_ready_for(goal: &Goal, pod: &Pod, change: &Change) -> bool {
    let Some((copies, after)) = pod.copies.as_deref().zip(after(goal, pod, change)) else {
        return true;
    };
    let mut rewrite =
        Rewrite { writes_all: false, ..Rewrite::new(goal.workload, pod, goal.template, copies) };
    rewrite.add_config_maps(false);
    after.values.iter().for_each(|(container, wanted)| rewrite.add_values(container, wanted, true));
    copies.ahead.is_some() && (rewrite.maps().is_none() || rewrite.writes.is_empty())
}

/// For a pod with no change about to begin: it follows an edit, gets back what was written for a change that was not
/// made, or gets a copy again that someone has deleted.
pub fn put_right(context: &WorkloadContext, pod: &Pod, now: Timestamp) -> Option<PodEdit> {
    let copies = pod
        .copies
        .as_deref()
        .filter(|_| context.enabled && context.config_maps.is_some() && !pod.awaits_copies)?;
    let template = context.revision_of(pod).and_then(|id| context.template(id)).unwrap_or_default();
    let mut rewrite = Rewrite::new(Some(context), pod, &template, copies);
    rewrite.add_config_maps(true);
    copies
        .values
        .iter()
        .for_each(|(container, wanted)| rewrite.add_values(container, wanted, true));
    let mut edit = rewrite.into_edit(None);
    // Any new annotation has the kubelet refresh the pod's volumes.
    edit.annotations.insert(marks::NUDGE.into(), Some(now.as_millisecond().to_string()));
    (!edit.copy_writes.is_empty() || edit.copies.as_ref() != Some(copies)).then_some(edit)
}

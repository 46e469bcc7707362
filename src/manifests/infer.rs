//! Files rarely hold a workload's revisions, and hand-written pods name no owner. This fills both in.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    api::marks,
    snapshot::{Object, Resource, Snapshot, WorkloadContext},
    template::{Template, plain_image},
    view::{Kind, Meta, Owner, Pod, ReplicaSet, Revision, Workload, WorkloadKey},
};

/// Returns a warning for each workload that it had to guess about.
pub(super) fn fill_in_all(snapshot: &mut Snapshot) -> BTreeMap<WorkloadKey, String> {
    let mut owned: BTreeMap<WorkloadKey, Vec<String>> = BTreeMap::new();
    let mut bare: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for meta in snapshot.list(Resource::Pods, None).map(Object::meta) {
        if let Some(key) = snapshot.controlling_workload(meta) {
            owned.entry(key).or_default().push(meta.name.clone());
        } else if meta.owner.is_none() {
            bare.entry(meta.namespace.clone()).or_default().push(meta.name.clone());
        }
    }
    let mut warnings = BTreeMap::new();
    for key in snapshot.managed(None).into_iter().filter(|key| key.kind.is_native()) {
        let names = owned.get(&key).into_iter().chain(bare.get(&key.namespace)).flatten();
        if let Some(warning) = fill_in(snapshot, &key, names) {
            warnings.insert(key, warning);
        }
    }
    warnings
}

/// `names` are of the pods that may be the workload's.
fn fill_in<'a>(
    snapshot: &mut Snapshot,
    key: &WorkloadKey,
    names: impl Iterator<Item = &'a String>,
) -> Option<String> {
    let mut context = snapshot.context(key)?;
    let workload = context.workload.clone();
    let pods =
        names.filter_map(|it| snapshot.get(Resource::Pods, &key.namespace, it)?.clone().into_pod());
    let pods: Vec<_> = pods.filter(|pod| belongs(snapshot, &workload, pod)).collect();
    let lacks_revisions = context.revisions.is_empty();
    if context.revisions.iter().all(|revision| revision.template != workload.template) {
        // In a dump whose template was edited afterwards, the status names the revision of the old pods.
        let is_edited = workload.update_revision == workload.current_revision
            && pods.iter().any(|pod| likely_template(&workload.template, pod) != workload.template);
        let stated = workload
            .update_revision
            .clone()
            .filter(|id| !is_edited && context.revision(id).is_none());
        add_revision(&mut context, stated, workload.template.clone());
    }
    let has_pods = !pods.is_empty();
    if key.kind == Kind::DaemonSet && workload.observed_generation == 0 && workload.replicas == 0 {
        snapshot.insert(Object::Workload(Arc::new(Workload {
            replicas: pods.len(),
            ..Workload::clone(&workload)
        })));
    }
    let mut guessed = lacks_revisions;
    for mut pod in pods {
        // As in a dump. A copy of each such pod would double what they take.
        if pod.meta.owner.is_some()
            && context.known_as(&pod).is_some_and(|id| context.revision(id).is_some())
        {
            continue;
        }
        let stated =
            context.known_as(&pod).or(pod.meta.labels.get(marks::TEMPLATE_HASH).map(|it| &**it));
        let id = match stated.map(String::from) {
            Some(id) if context.template(&id).is_some() => id,
            stated => {
                guessed = true;
                let template = likely_template(&workload.template, &pod);
                // Only a StatefulSet's status tells two revisions with the same images apart.
                let stated = if workload.update_revision.is_some() { stated } else { None };
                let same =
                    context.revisions.iter().find(|it| stated.is_none() && it.template == template);
                same.map(|it| it.id.clone())
                    .unwrap_or_else(|| add_revision(&mut context, stated, template))
            }
        };
        let meta = &mut Arc::make_mut(&mut pod).meta;
        match context.revision(&id) {
            Some(set) if key.kind == Kind::Deployment => {
                meta.owner = Some(owner("ReplicaSet", &set.meta))
            }
            _ => {
                meta.owner = Some(owner(key.kind.name(), &workload.meta));
                meta.labels.insert(marks::REVISION_HASH.into(), id.into());
            }
        }
        snapshot.insert(Object::Pod(pod));
    }
    context.revisions.into_iter().for_each(|revision| snapshot.insert(Object::Revision(revision)));
    if !has_pods {
        return Some(format!("the files hold no pod of {key}"));
    }
    let (.., plural) = Resource::revisions_of(key.kind).names();
    guessed.then(|| {
        format!("the files lack {plural} of {key}, so its pods are compared by their images alone")
    })
}

/// Makes the revision that the workload's controller would make for its template, unless there is one.
pub fn add_target(snapshot: &mut Snapshot, key: &WorkloadKey) {
    if let Some(mut context) = snapshot.context(key).filter(|it| it.target().is_none()) {
        let template = context.workload.template.clone();
        add_revision(&mut context, None, template);
        context.revisions.pop().into_iter().for_each(|it| snapshot.insert(Object::Revision(it)));
    }
}

/// As the driver would, in each namespace that has a workload.
pub fn copy_cluster_policies(snapshot: &mut Snapshot) {
    let workloads =
        Kind::NATIVE.into_iter().flat_map(|kind| snapshot.list(Resource::Workloads(kind), None));
    let namespaces = BTreeSet::from_iter(workloads.map(|it| it.meta().namespace.clone()));
    for original in Vec::from_iter(snapshot.cluster_policies()) {
        for namespace in &namespaces {
            let mut copy = original.copy_for(namespace);
            let stored = snapshot
                .get(Resource::Policies, namespace, &copy.meta.name)
                .cloned()
                .and_then(Object::into_policy);
            if !snapshot.is_default_in(&original, namespace)
                || stored.as_ref().is_some_and(|it| it.copy_of().is_none())
            {
                continue;
            }
            if let Some(stored) = stored {
                (copy.meta, copy.steering) = (stored.meta.clone(), stored.steering.clone());
            }
            snapshot.insert(Object::Policy(copy.into()));
        }
    }
}

/// A manifest leaves `replicas` out for its autoscaler to set, and then one pod is only how it starts.
pub(super) fn size_by_autoscalers(snapshot: &mut Snapshot) {
    let sized = snapshot.list(Resource::Autoscalers, None).filter_map(|object| {
        let Object::Autoscaler(scaler) = object else { return None };
        let key =
            WorkloadKey::new(&scaler.meta.namespace, &scaler.target.kind, &scaler.target.name)?;
        let workload = snapshot.workload(&key).filter(|it| !it.states_replicas)?;
        let replicas = scaler.least.max(2).min(scaler.most.unwrap_or(u32::MAX)) as usize;
        Some(Workload { replicas, ..Workload::clone(workload) })
    });
    Vec::from_iter(sized).into_iter().for_each(|it| snapshot.insert(Object::Workload(it.into())));
}

/// Gives each pod that names no owner to the custom workload that selects it.
pub(super) fn adopt_bare_pods(snapshot: &mut Snapshot) {
    let kinds = Kind::custom().filter(|kind| kind.owns_pods());
    let workloads = kinds.flat_map(|kind| snapshot.list(Resource::Workloads(kind), None));
    for workload in workloads.cloned().filter_map(Object::into_workload).collect::<Vec<_>>() {
        let pods = snapshot
            .list(Resource::Pods, Some(&workload.meta.namespace))
            .cloned()
            .filter_map(Object::into_pod);
        let bare = pods.filter(|pod| pod.meta.owner.is_none() && belongs(snapshot, &workload, pod));
        for mut pod in bare.collect::<Vec<_>>() {
            Arc::make_mut(&mut pod).meta.owner = Some(owner(workload.kind.name(), &workload.meta));
            snapshot.insert(Object::Pod(pod));
        }
    }
}

/// Does what its controller would for a PodDisruptionBudget that has no status.
pub fn count_budgets(snapshot: &mut Snapshot) {
    let budgets: Vec<_> =
        snapshot.list(Resource::Budgets, None).cloned().filter_map(Object::into_budget).collect();
    for mut budget in
        budgets.into_iter().filter(|budget| budget.allowed.is_none()).map(Arc::unwrap_or_clone)
    {
        let pods = snapshot
            .list(Resource::Pods, Some(&budget.meta.namespace))
            .cloned()
            .filter_map(Object::into_pod);
        let pods: Vec<_> = pods.filter(|pod| pod.is_live() && budget.covers_pod(pod)).collect();
        budget.expected = pods.len();
        budget.allowed = pods
            .iter()
            .filter(|pod| pod.ready)
            .count()
            .saturating_sub(budget.must_stay_up())
            .try_into()
            .ok();
        snapshot.insert(Object::Budget(budget.into()));
    }
}

fn belongs(snapshot: &Snapshot, workload: &Workload, pod: &Pod) -> bool {
    let is_selected =
        || !workload.selector.is_empty() && workload.selector.matches(&pod.meta.labels);
    match pod.meta.owner {
        // A chart's test pod has the workload's labels too.
        None => pod.always_restarts && is_selected(),
        Some(_) if workload.kind != Kind::Deployment && !pod.meta.is_owned_by(&workload.meta) => {
            false
        }
        Some(_) => snapshot.controlling_workload(&pod.meta) == Some(workload.key()),
    }
}

fn likely_template(target: &Template, pod: &Pod) -> Template {
    let mut json = Value::clone(target.json());
    for container in &pod.containers {
        let list = json
            .pointer_mut(&format!("/spec/{}", container.role.list()))
            .and_then(Value::as_array_mut);
        for entry in list.into_iter().flatten().filter(|entry| entry["name"] == *container.name) {
            entry["image"] = plain_image(&container.image).into();
        }
    }
    Template::new(json)
}

fn add_revision(context: &mut WorkloadContext, id: Option<String>, template: Template) -> String {
    let workload = &context.workload;
    let id = id.unwrap_or_else(|| template.fingerprint());
    let meta = Meta {
        name: format!("{}-{id}", workload.meta.name),
        namespace: workload.meta.namespace.clone(),
        owner: Some(owner(workload.kind.name(), &workload.meta)),
        ..Meta::default()
    };
    let set = (workload.kind == Kind::Deployment).then(ReplicaSet::default);
    context.add_revision(Arc::new(Revision {
        meta,
        id: id.clone(),
        number: 0,
        template,
        set,
        is_held: false,
        refusal: None,
    }));
    id
}

fn owner(kind: &str, meta: &Meta) -> Arc<Owner> {
    Owner { kind: kind.into(), name: meta.name.clone(), uid: meta.uid.clone() }.into()
}

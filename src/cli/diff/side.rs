//! One side of a comparison: its workloads, and the objects that bear on each.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::marks,
    cli::output::qualified,
    manifests::{self, Document},
    snapshot::{Object, Snapshot},
    template::Template,
    view::Workload,
};

/// A kind, a namespace and a name.
pub type Identity<'a> = (&'static str, &'a str, &'a str);

/// A workload or a pod.
pub struct Subject {
    pub document: Document<Value>,
    pub template: Template,
}

impl Subject {
    pub fn identity(&self) -> Identity<'_> {
        identity(&self.document.object)
    }

    pub fn file(&self) -> &Path {
        self.document.origin.file()
    }

    pub fn is_stored(&self) -> bool {
        self.document.json["metadata"]["uid"].is_string()
    }
}

pub struct Side {
    pub subjects: Vec<Subject>,
    /// The policies that were given apart, and the side's own objects but for the subjects.
    given: Vec<Document>,
    others: Vec<Document<Value>>,
    namespace: String,
    /// Absent if the side names some object twice, as with a folder for each environment.
    whole: Option<Arc<Snapshot>>,
}

fn identity(object: &Object) -> Identity<'_> {
    (object.resource().names().1, &object.meta().namespace, &object.meta().name)
}

/// Helm makes its hooks afresh for each release.
pub fn is_subject(Document { object, json, .. }: &Document<Value>) -> bool {
    let has_pods = matches!(object, Object::Pod(_))
        || matches!(object, Object::Workload(it) if it.kind.is_native());
    has_pods && json["metadata"]["annotations"]["helm.sh/hook"].is_null()
}

fn without_json<J>(Document { origin, object, .. }: &Document<J>) -> Document {
    Document { origin: origin.clone(), object: object.clone(), json: () }
}

impl Side {
    pub fn new(
        path: &Path,
        mut documents: Vec<Document<Value>>,
        given: &[Document],
        namespace: &str,
    ) -> anyhow::Result<Self> {
        let all = given.iter().cloned().chain(documents.iter().map(without_json));
        let loaded = manifests::load(all.collect(), namespace, Timestamp::now());
        for (document, placed) in documents.iter_mut().zip(&loaded.documents[given.len()..]) {
            document.object = placed.object.clone();
        }
        let (mut seen, mut has_twins) = (HashMap::new(), false);
        let mut is_repeated = Vec::new();
        for document @ Document { object, origin, json } in &documents {
            let files: &mut HashMap<_, _> = seen.entry(identity(object)).or_default();
            let earlier = files.insert(origin.file(), json);
            let (kind, namespace, name) = identity(object);
            ensure!(
                earlier.is_none_or(|it| it == json) || !is_subject(document),
                "{}: the {kind} {} is there twice, and the two differ; compare each on its own",
                origin.place(""),
                qualified(namespace, name)
            );
            is_repeated.push(earlier.is_some() && is_subject(document));
            has_twins |= files.len() > 1;
        }
        // In a dump, a pod is there as part of its workload.
        let is_part = |it: &Document<Value>| {
            let owner = loaded.snapshot.controlling_workload(it.object.meta());
            owner.is_some_and(|key| loaded.snapshot.workload(&key).is_some())
        };
        let (mut subjects, mut others) = (Vec::new(), Vec::new());
        for (document, is_repeated) in documents.into_iter().zip(is_repeated) {
            if !is_subject(&document) {
                others.push(document);
            } else if !is_repeated && !is_part(&document) {
                subjects.push(subject(document)?);
            }
        }
        ensure!(
            !subjects.is_empty(),
            "{}: expected a Deployment, StatefulSet, DaemonSet or Pod, found 0",
            path.display()
        );
        let whole = (!has_twins).then(|| loaded.snapshot.into());
        Ok(Self { subjects, given: given.into(), others, namespace: namespace.into(), whole })
    }

    /// For a subject that no policy covers: one that was likely meant for it, as after kustomize's `namePrefix`.
    pub fn policy_that_misses(&self, subject: &Subject) -> Option<String> {
        let (kind, namespace, _) = subject.identity();
        self.others.iter().find_map(|document| {
            let Object::Policy(policy) = &document.object else { return None };
            let target = policy.target().filter(|it| it.namespace == namespace)?;
            let is_target = |it: &Subject| it.identity() == (kind, namespace, &*target.name);
            (policy.spec.target_ref.kind == kind && !self.subjects.iter().any(is_target)).then(|| {
                let (name, target) = (&policy.meta.name, &target.name);
                format!("no policy covers it, and the policy {name:?} names the {kind} {target:?}, which is not there")
            })
        })
    }

    /// The subject, with the objects that go with it and not with another of its name.
    pub fn around(&self, subject: &Subject) -> anyhow::Result<Arc<Snapshot>> {
        if let Some(whole) = &self.whole {
            return Ok(whole.clone());
        }
        let Object::Workload(workload) = &subject.document.object else {
            return Ok(Arc::default());
        };
        let twins = self.subjects.iter().filter(|it| it.identity() == subject.identity());
        let twins = Vec::from_iter(twins.map(Subject::file));
        let mut near = Vec::new();
        for document in self.others.iter().filter(|it| bears_on(&it.object, workload)) {
            let own = nearness(document.origin.file(), subject.file());
            if twins.iter().all(|twin| nearness(document.origin.file(), twin) <= own) {
                near.push((own, document));
            }
        }
        // Of two with one name, the later counts.
        near.sort_by_key(|(nearness, _)| *nearness);
        let mut nearest = HashMap::new();
        for (nearness, document) in near.iter().rev() {
            let (best, chosen) =
                *nearest.entry(identity(&document.object)).or_insert((nearness, document));
            let files = [chosen, document].map(|it| it.origin.file());
            if best == nearness && files[0] != files[1] && chosen.json != document.json {
                let (kind, _, name) = identity(&document.object);
                bail!(
                    "{} and {} each have a {kind} {name:?}, and either could go with {}; compare each environment on its own",
                    files[0].display(),
                    files[1].display(),
                    subject.file().display()
                );
            }
        }
        let own = near.into_iter().map(|(_, it)| it).chain([&subject.document]).map(without_json);
        let documents = self.given.iter().cloned().chain(own).collect();
        Ok(manifests::load(documents, &self.namespace, Timestamp::now()).snapshot.into())
    }
}

/// How many steps their paths have in common.
fn nearness(one: &Path, other: &Path) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

fn bears_on(object: &Object, workload: &Workload) -> bool {
    let namespace = &workload.meta.namespace;
    match object {
        Object::ClusterPolicy(_) | Object::Node(_) => true,
        Object::Namespace(it) => it.meta.name == *namespace,
        _ if object.meta().namespace != *namespace => false,
        Object::Policy(it) => it.target() == Some(workload.key()) || it.selects(workload),
        Object::Budget(it) => it.covers(namespace, &workload.pod_labels),
        Object::Autoscaler(it) => it.target.name == workload.meta.name,
        Object::Service(it) => it.may_select(&workload.selector),
        _ => matches!(object, Object::Ingress(_)),
    }
}

fn subject(document: Document<Value>) -> anyhow::Result<Subject> {
    let template = match &document.object {
        Object::Workload(workload) => workload.template.clone(),
        _ => template_of_pod(&document.json),
    };
    let (kind, _, name) = identity(&document.object);
    let has_spec = template.json()["spec"].is_object();
    ensure!(has_spec, "{}: the {kind} {name:?} has no pod spec", document.origin.place(""));
    Ok(Subject { document, template })
}

/// Without what its controller and Pitstop have written on it.
fn template_of_pod(pod: &Value) -> Template {
    let bookkeeping = [
        marks::REVISION_HASH,
        marks::TEMPLATE_GENERATION,
        marks::GATED,
        marks::ADDED,
        marks::HELD,
        marks::IN_FLIGHT,
        marks::RECORD,
        marks::NUDGE,
    ];
    let [labels, annotations] = ["labels", "annotations"].map(|map| {
        let mut entries = pod["metadata"][map].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| !bookkeeping.contains(&key.as_str()));
        entries
    });
    Template::new(
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod["spec"]}),
    )
}

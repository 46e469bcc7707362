//! From when an abort is stored until it is retried or its policy is deleted, its release reaches no pod that did not hold a grant by then.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    Check,
    asked::{Subject, proxy_of},
};
use crate::{
    api::{Stage, release_name},
    simulation::{user::INJECTED, world::World},
    snapshot::Object,
    view::Pod,
};

pub struct Abort {
    version: String,
    at: Timestamp,
    /// By UID.
    granted: BTreeSet<String>,
}

impl World {
    pub(super) fn note_abort(&mut self, object: &Object) {
        let is_aborted = |stage: &&Stage| stage.aborted.is_some();
        let (subject, version, granted) = match object {
            Object::Ledger(it) => {
                let stage = it.spec.versions.stage.as_ref().filter(is_aborted);
                (
                    Subject::Workload,
                    stage.map(|it| it.target.clone()),
                    it.spec.grants.turns.keys().cloned().collect(),
                )
            }
            Object::Sidecar(it) => {
                let image = it.aborted().and(proxy_of(&it.spec.containers)).map(Into::into);
                (Subject::Fleet, image, it.status.turns.keys().cloned().collect())
            }
            _ => return,
        };
        match version {
            Some(version)
                if self.books.aborts.get(&subject).is_some_and(|it| it.version == version) => {}
            Some(version) => {
                drop(self.books.aborts.insert(subject, Abort { version, at: self.now, granted }))
            }
            None => drop(self.books.aborts.remove(&subject)),
        }
    }

    /// The user's retry ends an abort, though the driver has yet to store that.
    fn is_retried(&self, subject: Subject) -> bool {
        let Some((steering, Some(stage))) = self.steering(subject == Subject::Fleet) else {
            return false;
        };
        steering.retried.contains(release_name(&stage.name))
    }

    /// `before` is absent for a new pod, which a controller may have been about to create.
    pub(super) fn check_against_aborts(&mut self, before: Option<&Pod>, after: &Pod) {
        for subject in Vec::from_iter(self.books.aborts.keys().copied()) {
            let is_governed = self.lately(self.aftermath()).all(|it| it.asked.policy.is_some());
            if subject == Subject::Workload && !is_governed {
                continue;
            }
            let abort = &self.books.aborts[&subject];
            let has_it = |pod: &Pod| subject.version_of(pod) == abort.version;
            let is_excused = match before {
                Some(before) => has_it(before) || abort.granted.contains(&before.meta.uid),

                // Another injector gives a new pod that proxy.
                None if subject == Subject::Fleet && abort.version == INJECTED => true,
                None => self.now <= abort.at + self.aftermath() || self.is_retried(subject),
            };
            let holds = is_excused || !has_it(after);
            self.require(Check::Abort, holds, || {
                format!("{} gets an aborted release", after.meta.name)
            });
        }
    }
}

//! One rollout's questions to its providers, asked in the background.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use tokio::sync::{Notify, Semaphore};

use super::provider;
use crate::{
    api::{Labels, Providers},
    rollout::Question,
    snapshot::{Answer, Answers},
};

/// For one provider, so that one that hangs holds up no other.
const MOST_AT_ONCE: usize = 16;

/// What all the rollouts share.
#[derive(Default)]
pub(super) struct ProviderPermits {
    providers: Arc<Providers>,
    permits: BTreeMap<String, Arc<Semaphore>>,
}

impl ProviderPermits {
    pub fn new(providers: Arc<Providers>) -> Self {
        let permits =
            providers.keys().map(|name| (name.clone(), Semaphore::new(MOST_AT_ONCE).into()));
        Self { permits: permits.collect(), providers }
    }
}

pub(super) struct Questions {
    /// The latest, by the name of its check.
    asked: BTreeMap<String, Arc<OnceLock<Answer>>>,
    wake: Arc<Notify>,
}

impl Questions {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { asked: BTreeMap::new(), wake }
    }

    pub fn answers(&self) -> Answers {
        self.asked.iter().filter_map(|(name, it)| Some((name.clone(), it.get()?.clone()))).collect()
    }

    /// `known` are the answers that the plan had. A check with a newer one, or with none yet, is not asked again.
    /// `namespace` has the labels of a workload's.
    pub fn ask(
        &mut self,
        provider_permits: &ProviderPermits,
        questions: &[Question],
        known: &Answers,
        namespace: Option<Labels>,
    ) {
        for question in questions {
            let name = &question.check.name;
            if self.asked.contains_key(name) && !known.contains_key(name) {
                continue;
            }
            let slot = Arc::new(OnceLock::new());
            self.asked.insert(name.clone(), slot.clone());
            let permits = provider_permits.permits.get(&question.check.provider).cloned();
            let (providers, question, wake, namespace) = (
                provider_permits.providers.clone(),
                question.clone(),
                self.wake.clone(),
                namespace.clone(),
            );
            tokio::spawn(async move {
                let _permit = match &permits {
                    Some(permits) => permits.acquire().await.ok(),
                    None => None,
                };
                let finding = provider::ask(&providers, &question, namespace.as_ref()).await;
                slot.get_or_init(|| Answer { about: question.about, at: question.at, finding });
                wake.notify_one();
            });
        }
    }
}

//! What sends requests to pods, as Services and Ingresses show it. Some cloud load balancers ignore Ready.

use std::{fmt, sync::Arc};

use super::{
    object::{Object, Resource},
    store::Snapshot,
};
use crate::{
    api::{Labels, Selector},
    view::{Ingress, Service, Targets},
};

#[derive(Clone, Debug)]
pub struct Balancer {
    service: Arc<Service>,
    ingress: Option<Arc<Ingress>>,
    targets: Targets,
}

#[derive(Clone, Debug, Default)]
pub struct Balancers(Vec<Balancer>);

impl Balancers {
    /// One that ignores Ready, or else one that may.
    pub fn ignoring_ready(&self, pod_labels: &Labels) -> Option<&Balancer> {
        let direct = self.selecting(pod_labels).filter(|it| it.targets != Targets::Nodes);
        direct.min_by_key(|it| it.targets != Targets::Pods)
    }

    /// The first, whether it follows Ready or not.
    pub fn sending_to(&self, pod_labels: &Labels) -> Option<&Balancer> {
        self.selecting(pod_labels).next()
    }

    fn selecting(&self, labels: &Labels) -> impl Iterator<Item = &Balancer> {
        self.0.iter().filter(|it| {
            it.service.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
        })
    }
}

impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Service {:?}", self.service.meta.name)?;
        self.ingress.iter().try_for_each(|it| write!(f, " behind Ingress {:?}", it.meta.name))?;
        if self.targets == Targets::Unknown {
            f.write_str(", unless it is given the target type instance")?;
        }
        Ok(())
    }
}

impl Snapshot {
    /// Those that can select a pod which `pods` does.
    pub(super) fn balancers(&self, namespace: &str, pods: &Selector) -> Balancers {
        let mut found = Vec::new();
        let mut add = |service: &Arc<Service>, ingress: Option<&Arc<Ingress>>| {
            let targets = ingress.map_or(service.targets, |it| it.targets_for(service));
            if service.may_select(pods) {
                found.push(Balancer {
                    service: service.clone(),
                    ingress: ingress.cloned(),
                    targets,
                });
            }
        };
        for object in self.routes(namespace) {
            match object {
                Object::Service(service) => add(service, None),
                Object::Ingress(ingress) => {
                    for name in &ingress.services {
                        if let Some(Object::Service(service)) =
                            self.get(Resource::Services, namespace, name)
                        {
                            add(service, Some(ingress));
                        }
                    }
                }
                _ => {}
            }
        }
        Balancers(found)
    }

    pub(super) fn routes<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Object> {
        Resource::ROUTES.into_iter().flat_map(move |it| self.list(it, Some(namespace)))
    }
}

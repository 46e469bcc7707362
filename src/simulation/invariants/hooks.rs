//! A pod passes `beforeStop` before it stops, and counts as down until it has passed `afterReady`.

use super::{
    Check,
    asked::{Asked, Subject},
    is_up,
};
use crate::{
    api::{DrivenBy, Hook},
    rollout::{PodWrite, Write},
    simulation::{
        replica::{Planned, Step},
        world::World,
    },
    view::{HookState, Pod},
};

#[derive(Clone, Copy, PartialEq)]
enum Moment {
    BeforeStop,
    AfterReady,
}

pub struct Debt {
    moment: Moment,
    subject: Subject,
    target: String,
    /// The pod has taken another's place, and has had no turn.
    is_successor: bool,
}

impl Debt {
    /// The user still asks for the hook, and for that version.
    fn stands_under(&self, asked: &Asked) -> bool {
        asks_for(asked, self.moment) && self.target == asked.target
    }
}

fn hook(asked: &Asked, moment: Moment) -> Option<&Hook> {
    match moment {
        Moment::BeforeStop => asked.spec()?.hooks.before_stop.as_ref(),
        Moment::AfterReady => asked.spec()?.hooks.after_ready.as_ref(),
    }
}

fn asks_for(asked: &Asked, moment: Moment) -> bool {
    hook(asked, moment).is_some()
}

/// The hook waits for a condition, which the pod has.
fn meets(pod: &Pod, asked: &Asked, moment: Moment) -> bool {
    let condition = hook(asked, moment).and_then(|it| it.condition.as_ref());
    condition.is_some_and(|name| pod.true_conditions.iter().any(|it| it.name == **name))
}

impl World {
    /// A driver that sees no such hook, or another target, rightly goes on without it.
    pub(super) fn forgive(&mut self, asked: &Asked, is_engaged: bool) {
        self.books.debts.retain(|_, debt| {
            debt.subject != asked.subject || (is_engaged && debt.stands_under(asked))
        });
    }

    pub(super) fn check_hooks(
        &mut self,
        asked: &Asked,
        planned: &Planned,
        before: &Pod,
        after: &Pod,
    ) {
        let uid = &before.meta.uid;
        let debt = |moment| Debt {
            moment,
            subject: asked.subject,
            target: asked.target.clone(),
            is_successor: false,
        };
        let owed =
            self.books.debts.get(uid).filter(|it| it.subject == asked.subject).map(|it| it.moment);
        let owed = owed.filter(|it| !meets(before, asked, *it));
        let opens = before.open_turn().is_none() && after.open_turn().is_some();
        let ends = before.open_turn().is_some() && after.open_turn().is_none();
        let images =
            |pod: &Pod| Vec::from_iter(pod.long_running_containers().map(|it| it.image.clone()));
        let stops = images(before) != images(after) || !after.is_live();

        // Only an answer from the pod counts, whatever else is written on it.
        if let Step::Write(Write::Pod(_, write)) = &planned.step
            && matches!(**write, PodWrite::Hook { .. })
        {
            let has_passed = after.turn.as_ref().is_some_and(|turn| match owed {
                Some(Moment::BeforeStop) => turn.before_stop == HookState::Passed,
                _ => turn.after_ready == HookState::Passed,
            });
            if has_passed && owed.is_some() {
                self.books.debts.remove(uid);
            }
        } else if opens {
            self.books.debts.remove(uid);
            if is_up(before) && asks_for(asked, Moment::BeforeStop) {
                self.books.debts.insert(uid.clone(), debt(Moment::BeforeStop));
            }
        } else if stops {
            if asks_for(asked, Moment::BeforeStop) && before.healthy {
                self.require(Check::BeforeStop, owed != Some(Moment::BeforeStop), || {
                    format!("{} stops before its hook has passed", before.meta.name)
                });
            }
            self.books.debts.remove(uid);
            if asks_for(asked, Moment::AfterReady) {
                self.books.debts.insert(uid.clone(), debt(Moment::AfterReady));
            }
        } else if ends {
            self.books.debts.remove(uid);
            // A pod that is on its way out, out of reach or down for another reason is not waited for.
            let staying = asked.staying(&planned.seen).iter().any(|pod| pod.meta.uid == *uid);
            let is_awaited =
                staying && is_up(before) && super::asked::is_reachable(before, &planned.seen);
            if is_awaited && asks_for(asked, Moment::AfterReady) {
                self.require(Check::AfterReady, owed != Some(Moment::AfterReady), || {
                    format!("the turn of {} ends before its hook has passed", before.meta.name)
                });
            }
        }
    }

    /// The hook is asked of a pod that is created on the target in mid-release.
    pub(super) fn note_successor(&mut self, pod: &Pod) {
        let asked = &self.lately(self.lag).next().unwrap().asked;
        let context = self.stored.context(&self.key).unwrap();
        let is_engaged = context.stored().is_some_and(|ledger| {
            ledger.driven_by == DrivenBy::Pitstop
                && ledger.versions.target.as_ref() == Some(&asked.target)
        });
        if is_engaged
            && asked.holding_spec().is_some()
            && asked.is_upgraded(pod)
            && asks_for(asked, Moment::AfterReady)
        {
            let debt = Debt {
                moment: Moment::AfterReady,
                subject: Subject::Workload,
                target: asked.target.clone(),
                is_successor: true,
            };
            self.books.debts.insert(pod.meta.uid.clone(), debt);
        }
    }

    pub(super) fn awaits_after_ready(&self, planned: &Planned) -> bool {
        asks_for(&Asked::of(planned), Moment::AfterReady)
    }

    /// As far as that driver could tell. A fleet waits for the workload's hook too.
    pub(super) fn owes_after_ready(&self, pod: &Pod, planned: &Planned) -> bool {
        let Some(debt) = self.books.debts.get(&pod.meta.uid) else { return false };
        if debt.moment != Moment::AfterReady || meets(pod, &Asked::of(planned), debt.moment) {
            return false;
        }
        let context = &planned.seen.context;
        !debt.is_successor
            || (context.stored_driven_by() == DrivenBy::Pitstop
                && context.target().is_some()
                && debt.stands_under(&Asked::of_workload(context)))
    }
}

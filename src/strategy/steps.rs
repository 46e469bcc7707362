//! Which of a rollout's steps are behind it, after promotions and edits of the list.

use crate::api::{Promotion, Stage, Steering, Step, renumbered};

/// How many of so many pods are upgraded by the end of the step.
pub fn step_size(step: &Step, size: usize) -> usize {
    step.upgrade.map_or(1, |amount| amount.rounded_up(size)).min(size)
}

/// The stage as it stands under `steps`.
pub fn stage_under(stored: &Stage, steps: &[Step], steering: &Steering) -> Stage {
    let mut stage = stored.clone();
    let promoted = |steps: &[Step]| steering.steps_passed(&stored.name, steps.len());
    if stored.steps != steps {
        // With no list on record, the count can only be about this one.
        if !stored.steps.is_empty() {
            let carried = |passed: u32| carry(&stored.steps, passed as usize, steps) as u32;
            // A promotion that came with the edit may mean either list.
            let meant = carried(promoted(&stored.steps)).min(promoted(steps));
            stage.passed = carried(stored.passed).max(meant);
            let promotion = steering.promoted.get(&stored.name);
            if matches!(promotion, Some(Promotion::Past(step)) if *step > stage.passed) {
                stage.name = renumbered(&stored.name);
            }
        }
        stage.steps = steps.into();
    }
    let promoted = steering.steps_passed(&stage.name, stage.steps.len());
    if promoted > stage.passed {
        (stage.passed, stage.soak) = (promoted, None);
        stage.checks.clear();
    }
    stage
}

/// How many of `new` are behind a rollout that has passed so many of `old`. In doubt, a step is still ahead.
fn carry(old: &[Step], passed: usize, new: &[Step]) -> usize {
    let (behind, ahead) = old.split_at(passed.min(old.len()));
    let mut first_ahead = new.len();
    for step in ahead.iter().rev() {
        first_ahead = new[..first_ahead].iter().rposition(|it| it == step).unwrap_or(first_ahead);
    }
    // Where the current step is still there and nothing was put before it, the others were only edited.
    let approvals = |steps: &[Step]| steps.iter().filter(|step| step.approval).count();
    if ahead.first().is_some_and(|current| new.get(first_ahead) == Some(current))
        && first_ahead <= behind.len()
        && approvals(&new[..first_ahead]) <= approvals(behind)
    {
        return first_ahead;
    }
    let mut carried = 0;
    for step in behind {
        let same = new[carried..first_ahead].iter().position(|it| asks_no_more(it, step));
        carried += same.map_or(0, |at| at + 1);
    }
    carried
}

fn asks_no_more(step: &Step, than: &Step) -> bool {
    let soak = |step: &Step| step.soak.map(|length| length.0);
    step.upgrade == than.upgrade && soak(step) <= soak(than) && step.approval <= than.approval
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Amount;

    /// Such as `1 5a`: a step of one pod, and one of five that waits for approval.
    fn steps(text: &str) -> Vec<Step> {
        let step = |word: &str| Step {
            upgrade: Some(Amount::Count(word.trim_end_matches('a').parse().unwrap())),
            approval: word.ends_with('a'),
            soak: None,
        };
        text.split_whitespace().map(step).collect()
    }

    fn stage(list: &str, passed: u32) -> Stage {
        let revision = "web-1".into();
        Stage { name: revision, passed, steps: steps(list), ..Stage::default() }
    }

    fn promoted(promotion: Promotion) -> Steering {
        Steering {
            promoted: [("web-1".into(), promotion)].into(),
            paused: ["web-1".into()].into(),
            ..Steering::default()
        }
    }

    #[test]
    fn an_edit_keeps_the_passed_steps_behind_and_the_others_ahead() {
        for (old, passed, new, expected) in [
            ("1 5a", 1, "5a", 0),
            ("1 5a", 1, "6a", 0),
            ("1 5a", 1, "2 5a", 1),
            ("1 5a", 1, "1a 5a", 0),
            ("1 5a", 1, "1 3 5a", 1),
            ("1 5a", 1, "1 5a 8a", 1),
            ("1a 5a", 1, "6a", 0),
            ("2a 5a", 1, "1 2a 5a", 2),
            ("1a 1a", 1, "1a", 0),
            ("1a 5a", 2, "1a 5a 8a", 2),
            ("1a 5a", 2, "5a", 1),
            ("1 5a", 7, "", 0),
        ] {
            let carried = stage_under(&stage(old, passed), &steps(new), &Steering::default());
            assert_eq!(carried.passed, expected, "past {passed} of {old:?}, then {new:?}");
        }
    }

    #[test]
    fn a_promotion_passes_no_step_that_an_edit_gave_its_number() {
        let steering = promoted(Promotion::Past(1));
        let edited = stage_under(&stage("1a 5a", 1), &steps("5a"), &steering);
        assert_eq!((edited.passed, &*edited.name), (0, "web-1_1"));
        assert_eq!(stage_under(&edited, &steps("5a"), &steering), edited);
        assert!(steering.is_paused(&edited.name));

        let appended = stage_under(&stage("1a 5a", 1), &steps("1a 5a 8a"), &steering);
        assert_eq!((appended.passed, &*appended.name), (1, "web-1"));
        let full = stage_under(&stage("1a", 1), &steps("2a 5a"), &promoted(Promotion::Full));
        assert_eq!(full.passed, 2);
    }

    #[test]
    fn a_stage_with_no_list_keeps_its_count() {
        let none = Steering::default();
        assert_eq!(stage_under(&stage("", 1), &steps("1 5a"), &none).passed, 1);
    }
}

//! The rollout's pods, counted for its holds.

use super::{
    input::Input,
    member::{Member, ObstacleKind},
};

#[derive(Default)]
pub struct Tally<'s, 'a> {
    /// The old pods with no obstacle. Those that are `waiting` are in line, the `pinned` ones last.
    pub upgradable: usize,
    pub waiting: usize,
    pub pinned: usize,
    pub unselected: usize,
    pub not_upgradable: usize,
    /// Any pod with an obstacle, and those of them whose obstacle is for good. Of those, the `lasting` ones count towards a partition.
    pub left_alone: usize,
    pub left_for_good: usize,
    pub permanent: usize,
    /// Some old pod may yet get a turn.
    pub has_old: bool,
    pub on_target: usize,
    /// Those of them that have no obstacle.
    pub upgraded: Vec<&'s Member<'a>>,
    /// The old pods that are out of line, but hold a grant which a former leader may still use.
    pub promised: usize,
    /// The most pods that could be upgraded while a hold kept one back.
    pub largest: usize,
}

impl<'s, 'a> Tally<'s, 'a> {
    pub fn of(input: &'s Input<'a>) -> Self {
        let mut tally = Self::default();
        input.kept().for_each(|member| tally.add(member, input.is_unselected(member)));
        let counts = tally.has_old || input.counts.has_vacancy;
        let size = if counts { input.counts.wanted.saturating_sub(tally.left_for_good) } else { 0 };
        tally.largest = size.max(input.stage.held_size as usize);
        tally
    }

    fn add(&mut self, member: &'s Member<'a>, is_unselected: bool) {
        let obstacle = member.obstacle().map(|it| it.kind);
        let is_free = obstacle.is_none();
        self.left_alone += usize::from(!is_free);
        if obstacle == Some(ObstacleKind::ForGood) {
            self.permanent += 1;
            self.on_target += usize::from(!member.is_old());
            self.not_upgradable += usize::from(member.is_old() && !is_unselected);
        }
        if matches!(obstacle, Some(ObstacleKind::ForGood | ObstacleKind::ShortLived)) {
            self.left_for_good += 1;
            return;
        }
        if !member.is_old() {
            self.on_target += 1;

            return self.upgraded.extend(is_free.then_some(member));
        }
        self.has_old = true;
        let is_in_line = is_free && !is_unselected;
        self.promised += usize::from(!is_in_line && member.in_turn() && member.is_granted_target());
        self.upgradable += usize::from(is_free);
        if is_unselected {
            self.unselected += 1;
        } else if is_free {
            self.waiting += 1;
            self.pinned += usize::from(member.is_pinned());
        } else {
            self.not_upgradable += 1;
        }
    }
}

/// How many pods a hold lets go.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// How many at the front of the line are more than it keeps.
    pub old: usize,
    /// How many more may be upgraded. That is fewer while a surplus of old pods has yet to leave.
    pub new: i64,
}

impl Allowance {
    pub fn and(self, other: Self) -> Self {
        Self { old: self.old.min(other.old), new: self.new.min(other.new) }
    }
}

use crate::api::Amount;

/// How many of `total` pods a partition leaves on the old version.
pub fn partition(amount: Option<Amount>, total: usize) -> usize {
    let Some(amount) = amount else { return 0 };
    let kept = amount.rounded_up(total).min(total);
    // Anything short of 100% asks for at least one upgraded pod.
    let rounded_to_all = matches!(amount, Amount::Percent(..100)) && kept == total && total > 1;
    kept - usize::from(rounded_to_all)
}

/// What a pod's turn takes from the budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cost {
    /// The pod is down already.
    Free,
    OnePod,
}

/// The candidates that may go now, with `room` left in the budget. None overtakes one that does not fit.
pub fn take<P>(candidates: impl IntoIterator<Item = (P, Cost)>, mut room: i64) -> Vec<P> {
    let fitting = candidates.into_iter().take_while(|(_, cost)| match cost {
        Cost::Free => true,
        Cost::OnePod => {
            room -= 1;
            room >= 0
        }
    });
    fitting.map(|(pod, _)| pod).collect()
}

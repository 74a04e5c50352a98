//! Which queues to move where.
//!
//! A core that has more to do makes larger batches, so queues cost less together than apart. The
//! gap between the two limits therefore keeps packing and spreading from undoing each other.

use std::cmp::Reverse;

/// A core that is busier than this, in thousandths of its time, sheds queues.
const SATURATED: u32 = 800;
/// Queues are packed onto a core up to this.
const COMFORTABLE: u32 = 500;
/// The least that a move must take off the busier of its two cores.
const WORTH_A_MOVE: u32 = 100;

/// What one core did in a period.
#[derive(Default)]
pub(crate) struct Load {
    /// In thousandths of the period.
    pub busy: u32,
    /// The connection and the part of `busy` of each queue that had I/O and may move.
    pub queues: Vec<(usize, u32)>,
    /// No queue had I/O.
    pub is_idle: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Move {
    pub connection: usize,
    pub from: usize,
    pub to: usize,
}

impl Load {
    pub fn is_saturated(&self) -> bool {
        self.busy > SATURATED
    }

    fn takes(&self, share: u32) -> bool {
        !self.is_idle && self.busy + share <= COMFORTABLE
    }
}

/// Takes queues off each saturated core. A core that is awake gets them before one that sleeps.
pub(super) fn spread(cores: &mut [Load]) -> Vec<Move> {
    let mut moves = Vec::new();
    for from in Vec::from_iter((0..cores.len()).filter(|&core| cores[core].is_saturated())) {
        let mut queues = std::mem::take(&mut cores[from].queues);
        queues.sort_by_key(|&(_, share)| Reverse(share));
        let before = cores[from].busy;
        for (connection, share) in queues {
            let others = || (0..cores.len()).filter(|&core| core != from);
            let roomy = others().find(|&core| cores[core].takes(share));
            let Some(to) = roomy.or_else(|| others().min_by_key(|&core| cores[core].busy)) else {
                break;
            };
            let after = cores[to].busy + share;
            if cores[from].busy > COMFORTABLE
                && after < cores[from].busy
                && after + WORTH_A_MOVE <= before
            {
                cores[from].busy -= share;
                (cores[to].busy, cores[to].is_idle) = (after, false);
                moves.push(Move { connection, from, to });
            }
        }
    }
    moves
}

/// Empties the least busy core that can be emptied into others that are awake.
pub(super) fn pack(cores: &[Load]) -> Vec<Move> {
    let mut awake = Vec::from_iter((0..cores.len()).filter(|&core| !cores[core].queues.is_empty()));
    awake.sort_by_key(|&core| (cores[core].busy, Reverse(core)));
    let empty = |&from: &usize| {
        let mut added = vec![0; cores.len()];
        let place = |&(connection, share)| {
            let to = (0..cores.len())
                .find(|&core| core != from && cores[core].takes(added[core] + share))?;
            added[to] += share;
            Some(Move { connection, from, to })
        };
        cores[from].queues.iter().map(place).collect::<Option<Vec<_>>>()
    };
    awake.iter().find_map(empty).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each queue's connection is its position.
    fn cores(shares: &[&[u32]]) -> Vec<Load> {
        let load = |shares: &&[u32]| Load {
            busy: shares.iter().sum(),
            queues: shares.iter().copied().enumerate().collect(),
            is_idle: shares.is_empty(),
        };
        shares.iter().map(load).collect()
    }

    fn routes(moves: Vec<Move>) -> Vec<(usize, usize, usize)> {
        moves.into_iter().map(|it| (it.from, it.connection, it.to)).collect()
    }

    #[test]
    fn a_saturated_core_sheds_half_of_its_load() {
        assert_eq!(routes(spread(&mut cores(&[&[250; 4], &[], &[]]))), [(0, 0, 1), (0, 1, 1)]);
        assert_eq!(spread(&mut cores(&[&[10; 100], &[]])).len(), 50);
    }

    #[test]
    fn a_core_that_is_awake_is_used_before_one_that_sleeps() {
        assert_eq!(routes(spread(&mut cores(&[&[300; 3], &[], &[100]]))), [(0, 0, 2), (0, 1, 1)]);
    }

    #[test]
    fn a_move_that_relieves_nothing_is_not_made() {
        for stuck in [
            &[&[1000][..], &[]][..],
            &[&[500, 500], &[450, 450]],
            &[&[400, 400], &[]],
            &[&[500, 500]],
        ] {
            assert_eq!(spread(&mut cores(stuck)), [], "{stuck:?}");
        }
    }

    #[test]
    fn a_small_queue_gets_away_from_one_that_fills_the_core() {
        assert_eq!(routes(spread(&mut cores(&[&[950, 50], &[]]))), [(0, 1, 1)]);
    }

    #[test]
    fn the_least_busy_core_is_emptied_into_those_that_are_awake() {
        assert_eq!(routes(pack(&cores(&[&[], &[450], &[40, 40], &[200]]))), [(2, 0, 1), (2, 1, 3)]);
    }

    #[test]
    fn nothing_is_packed_unless_a_core_can_sleep_afterwards() {
        for stuck in [&[&[300][..], &[150, 150]][..], &[&[], &[100]], &[&[], &[]]] {
            assert_eq!(pack(&cores(stuck)), [], "{stuck:?}");
        }
    }
}
